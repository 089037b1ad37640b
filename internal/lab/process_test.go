package lab_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
)

func TestProcessRunsInItsHostUntilTheLabCloses(t *testing.T) {
	l := labtest.New(t)
	a, _ := pair(l)
	p, err := a.Start(exec.Command("sleep", "60"))
	check(t, err)

	devices, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/dev", p.Pid))
	check(t, err)
	if !strings.Contains(string(devices), "eth0") {
		t.Errorf("the process does not see its host's eth0:\n%s", devices)
	}
	check(t, l.Close())
	if err := p.Wait(); err == nil || err.Error() != "signal: killed" {
		t.Errorf("the process ended with %v, want it killed", err)
	}
}

func TestOnlyANamedProcessHasItsHostsName(t *testing.T) {
	host := labtest.New(t).Host("cp-1")
	machine, err := os.Hostname()
	check(t, err)
	expect := func(start func(*exec.Cmd) (*lab.Process, error), want string) {
		t.Helper()
		var output strings.Builder
		cmd := exec.Command("uname", "-n")
		cmd.Stdout = &output
		p, err := start(cmd)
		check(t, err)
		check(t, p.Wait())
		if got := strings.TrimSpace(output.String()); got != want {
			t.Errorf("the hostname is %q, want %q", got, want)
		}
	}
	// Threads are used again, and must not keep the name.
	for range 10 {
		expect(host.StartNamed, "cp-1")
		expect(host.Start, machine)
	}
}

// The victim is this test again. It links this namespace to a lab of its own,
// so the link's end shows whether that lab still exists.
func TestLabVanishesAfterSIGKILL(t *testing.T) {
	l := labtest.New(t)
	if os.Getenv("VICTIM") != "" {
		playVictim(t, l)
	}
	output, input, err := os.Pipe()
	check(t, err)
	defer output.Close()
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.Stdout = append(os.Environ(), "VICTIM=1"), input
	victim, err := l.Start(cmd)
	check(t, err)
	check(t, input.Close())
	check(t, output.SetDeadline(time.Now().Add(30*time.Second)))
	if line, err := bufio.NewReader(output).ReadString('\n'); line != "built\n" {
		t.Fatalf("the victim said %q, %v", line, err)
	}
	_, err = net.InterfaceByName("eth0")
	check(t, err)

	_ = victim.Stop(os.Kill)
	if _, err := io.ReadAll(output); err != nil {
		t.Errorf("the victim's child still holds the pipe: %v", err)
	}
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if _, err := net.InterfaceByName("eth0"); err != nil {
			return
		}
		if time.Since(start) > 30*time.Second {
			t.Fatal("the victim's lab is still linked to this namespace")
		}
	}
}

func playVictim(t *testing.T, l *lab.Lab) {
	t.Helper()
	peer := l.Host("peer")
	l.Connect(l.Current("self"), "eth0", peer, "eth0")
	child := exec.Command("sleep", "60")
	child.Stdout = os.Stdout
	p, err := peer.Start(child)
	check(t, err)
	fmt.Println("built")
	t.Fatal("not killed:", p.Wait())
}
