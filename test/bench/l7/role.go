package main

import (
	"fmt"
	"log"
	"os"
)

// role is a first argument that makes this program act as a client or a proxy of the measurement.
type role string

const (
	reverseProxyRole role = "as-reverse-proxy"
	pacerRole        role = "as-pacer"
	handshakerRole   role = "as-handshakers"
)

// self is the command that runs this program in a role.
func self(r role, args ...string) []string {
	return append([]string{fmt.Sprintf("/proc/%d/exe", os.Getpid()), string(r)}, args...)
}

// playRoleIfAsked returns only if the arguments name no role.
func playRoleIfAsked() {
	var err error
	switch a := os.Args[1:]; {
	case len(a) == 7 && role(a[0]) == reverseProxyRole:
		err = runReverseProxy(a[1], a[2], a[3], a[4], a[5], a[6])
	case len(a) == 4 && role(a[0]) == pacerRole:
		err = runPacer(a[1], a[2], a[3])
	case len(a) == 2 && role(a[0]) == handshakerRole:
		err = runHandshakers(a[1])
	default:
		return
	}
	if err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}
