package soak

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

// A datagram is a request's id and its text. The answer is the backend's name, a space, and the same.
const (
	soakLargestDatagram = 1200
	// udpPatience is how long a client waits for an answer. It never asks again.
	udpPatience = udpIdleTimeout
	// udpLinger is how much longer a backend that leaves waits for a datagram. No UDP client says that it has left, and
	// for that long lbd still sends a late datagram, or one from a reused port, to the same backend.
	udpLinger = udpIdleTimeout
)

// serveUDP answers on each of the host's addresses, since under dsr and ipip an answer must come from the one that was called.
func (s *soakServer) serveUDP() error {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		return err
	}
	for _, address := range addresses {
		ip := address.(*net.IPNet).IP
		if !ip.IsGlobalUnicast() {
			continue
		}
		socket, err := net.ListenPacket("udp", net.JoinHostPort(ip.String(), rig.WebPort))
		if err != nil {
			return err
		}
		go s.answerDatagrams(socket)
	}
	return nil
}

func (s *soakServer) answerDatagrams(socket net.PacketConn) {
	buffer := make([]byte, 2*soakLargestDatagram)
	for n, from, err := socket.ReadFrom(buffer); err == nil; n, from, err = socket.ReadFrom(buffer) {
		id, err := parseSoakID(string(buffer[:min(n, soakIDLength)]))
		if err != nil {
			continue // lbd probes with empty datagrams.
		}
		s.lastDatagram.Store(time.Now().UnixNano())
		s.record(soakArrived, id)
		s.record(soakRan, id)
		_, _ = socket.WriteTo(fmt.Appendf(nil, "%s %s", s.name, buffer[:n]), from) // The client notices a loss.
	}
}

// startSessions keeps starting UDP sessions on a path. Each has its own goroutine, so one that waits for a frozen backend
// holds up no other.
func (l *soakLoad) startSessions(ctx context.Context, path soakPath, random *rand.Rand) {
	for ctx.Err() == nil {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		l.clients.Go(func() { l.runSession(ctx, path, own) })
		time.Sleep(soakUpTo(random, time.Second))
	}
}

// runSession sends one datagram, as a DNS client does, or several. It ends at the first failure.
func (l *soakLoad) runSession(ctx context.Context, path soakPath, random *rand.Rand) {
	var conn net.Conn
	dialer, connected, previous := net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(path.from)}}, time.Now(), ""
	err := path.host.Do(func() (err error) {
		conn, err = dialer.Dial("udp", path.address())
		return err
	})
	if err == nil {
		defer conn.Close()
	}
	for range max(1, random.IntN(16)-4) {
		q := &soakRequest{path: path, upload: random.IntN(soakLargestDatagram), connected: connected, previous: previous}
		l.enter(q)
		if err == nil {
			err = q.exchangeDatagram(conn)
		}
		if q.ended, q.err, previous = time.Now(), err, q.backend; err != nil || ctx.Err() != nil {
			return
		}
		time.Sleep(soakUpTo(random, 300*time.Millisecond))
	}
}

func (q *soakRequest) exchangeDatagram(conn net.Conn) error {
	sent := append([]byte(q.id.String()), q.id.text(q.upload)...)
	_, err := conn.Write(sent)
	if err := errors.Join(err, conn.SetReadDeadline(time.Now().Add(udpPatience))); err != nil {
		return err
	}
	buffer := make([]byte, 2*soakLargestDatagram)
	n, err := conn.Read(buffer)
	if err != nil {
		return err
	}
	backend, echo, _ := bytes.Cut(buffer[:n], []byte(" "))
	if !bytes.Equal(echo, sent) {
		return fmt.Errorf("%w: %.40q", errSoakWrongAnswer, buffer[:n])
	}
	q.backend = string(backend)
	return nil
}

// soakReplacement lasts from the start of a handover or a restart until the next process serves.
type soakReplacement struct{ from, until time.Time }

// explainsLoss reports whether a datagram or its answer may have been lost with the old process, in which proxied UDP sessions end.
func (r soakReplacement) explainsLoss(q *soakRequest) bool {
	const longestAnswer = 2 * time.Second // from a backend that is paused
	return q.path.kind == soakUDP && q.path.throughProcess() && !errors.Is(q.err, errSoakWrongAnswer) &&
		q.began.After(r.from.Add(-longestAnswer)) && q.began.Before(r.until.Add(time.Second))
}
