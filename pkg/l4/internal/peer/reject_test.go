package peer

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/maps"
)

// configFor returns what a node with that key uses, but trusting anyone.
func configFor(t *testing.T, key []byte) *tls.Config {
	t.Helper()
	id, err := newIdentity(key)
	if err != nil {
		t.Fatal(err)
	}
	config := id.config()
	config.VerifyConnection = nil
	return config
}

// expectRejection waits until n counts one, and checks that it is of no other kind.
func expectRejection(t *testing.T, n *testNode, want Reason) {
	t.Helper()
	eventually.True(t, patience, "a connection is rejected", func() bool {
		return slices.ContainsFunc([]Reason{ReasonKey, ReasonVersion, ReasonMalformed}, func(r Reason) bool { return n.rejections(r) > 0 })
	})
	for _, reason := range []Reason{ReasonKey, ReasonVersion, ReasonMalformed} {
		if got := n.rejections(reason); (got > 0) != (reason == want) {
			t.Errorf("%d rejections for %q; want only those for %q", got, reason, want)
		}
	}
}

func expectUntouched(t *testing.T, table *fakeTable) {
	t.Helper()
	if records, sweeps := table.storeCount(), len(table.sweepTimes()); records != 0 || sweeps != 0 {
		t.Errorf("the table got %d records and %d sweeps", records, sweeps)
	}
}

func encode(kind frameKind, records ...maps.Record) []byte {
	b, _ := (&frame{kind: kind, records: records}).append(nil)
	return b
}

// fakeSender writes a hello and the given bytes to each caller.
func fakeSender(t *testing.T, config *tls.Config, stream []byte) netip.AddrPort {
	return serveWith(t, func(raw net.Conn) {
		conn := tls.Server(raw, config)
		if (hello{1, 64}).write(conn) == nil {
			_, _ = conn.Write(stream)
			_, _ = io.Copy(io.Discard, raw)
		}
	})
}

func TestNodesWithDifferentKeysSayWhy(t *testing.T) {
	t.Parallel()
	table := newTable(2, 64)
	a := open(t, Options{Table: newTable(1, 64).fill(0, 9)})
	b := open(t, Options{Table: table, Key: wrongKey, Peers: peers(a.address)})
	eventually.True(t, patience, "both have counted five", func() bool { return a.rejections(ReasonKey) >= 5 && b.rejections(ReasonKey) >= 5 })
	expectUntouched(t, table)
	if p := b.peer(); p.Connected || p.Err == nil {
		t.Errorf("%+v", p)
	}
	if called, calling := a.log.count("same node.sync.keyFile"), b.log.count("same node.sync.keyFile"); called < 1 || called > 3 || calling < 1 || calling > 2 {
		t.Errorf("the logs name the key %d and %d times", called, calling)
	}
}

// TestTheOtherEndMustProveTheKeyAndVersion tries ends that check nothing themselves.
func TestTheOtherEndMustProveTheKeyAndVersion(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name   string
		change func(*tls.Config)
		want   Reason
	}{
		{"another key", func(c *tls.Config) { c.Certificates = configFor(t, wrongKey).Certificates }, ReasonKey},
		{"the certificate without its key", func(c *tls.Config) {
			c.Certificates[0].PrivateKey = configFor(t, wrongKey).Certificates[0].PrivateKey
		}, ReasonMalformed},
		{"another version", func(c *tls.Config) { c.NextProtos = []string{"lbd-sync/99"} }, ReasonVersion},
		{"no protocol", func(c *tls.Config) { c.NextProtos = nil }, ReasonMalformed},
		{"TLS 1.2", func(c *tls.Config) { c.MinVersion, c.MaxVersion = tls.VersionTLS12, tls.VersionTLS12 }, ReasonMalformed},
	} {
		config := configFor(t, rightKey)
		c.change(config)
		t.Run(c.name+", calling", func(t *testing.T) {
			n := open(t, Options{Table: newTable(1, 64).fill(0, 9)})
			if h, err := readHello(tls.Client(connect(t, n.address), config)); err == nil {
				t.Fatalf("got %+v", h)
			}
			expectRejection(t, n, c.want)
		})
		t.Run(c.name+", called", func(t *testing.T) {
			table := newTable(2, 64)
			n := open(t, Options{Table: table, Peers: peers(fakeSender(t, config, encode(kindRoundEnd, flowIn(0, 1))))})
			expectRejection(t, n, c.want)
			expectUntouched(t, table)
		})
	}
}

func TestACallerWithoutACertificateGetsNothing(t *testing.T) {
	t.Parallel()
	n, config := open(t, Options{Table: newTable(1, 64)}), configFor(t, rightKey)
	config.Certificates = nil
	if h, err := readHello(tls.Client(connect(t, n.address), config)); err == nil {
		t.Fatalf("got %+v", h)
	}
	expectRejection(t, n, ReasonMalformed)
}

func TestAMalformedFrameFromAHolderOfTheKeyStoresNothing(t *testing.T) {
	t.Parallel()
	frames := unsoundFrames()
	frames["the echo of no beat"], _ = (&frame{kind: kindRoundEnd, echo: time.Hour, records: []maps.Record{flowIn(0, 1)}}).append(nil)
	for name, stream := range frames {
		t.Run(name, func(t *testing.T) {
			table := newTable(2, 64)
			n := open(t, Options{Table: table, Peers: peers(fakeSender(t, configFor(t, rightKey), stream))})
			expectRejection(t, n, ReasonMalformed)
			expectUntouched(t, table)
		})
	}
}

func TestAMalformedSubscriberIsRejected(t *testing.T) {
	t.Parallel()
	for name, stream := range map[string]string{
		"table zero":         "00000000 00000040",
		"a table of 32 bits": "80000002 00000040",
		"a negative beat":    "00000002 00000040 ffffffffffffffff",
	} {
		t.Run(name, func(t *testing.T) {
			n := open(t, Options{Table: newTable(1, 64)})
			if _, err := tls.Client(connect(t, n.address), configFor(t, rightKey)).Write(unhex(t, stream)); err != nil {
				t.Fatal(err)
			}
			expectRejection(t, n, ReasonMalformed)
		})
	}
}

// tap passes the first connection on to a node. What that node sends goes through
// pass, one TLS record at a time, until pass returns false.
func tap(t *testing.T, to netip.AddrPort, upstream io.Writer, pass func(w io.Writer, record []byte) bool) netip.AddrPort {
	server := connect(t, to)
	var once sync.Once
	return serveWith(t, func(client net.Conn) {
		once.Do(func() {
			var copying sync.WaitGroup
			defer copying.Wait()
			copying.Go(func() {
				_, _ = io.Copy(io.MultiWriter(upstream, server), client)
				server.Close()
			})
			// Closing both ways at once could reset what the client has yet to read.
			defer func() { _ = client.(*net.TCPConn).CloseWrite() }()
			for {
				var record bytes.Buffer
				if _, err := io.CopyN(&record, server, 5); err != nil {
					return
				}
				if _, err := io.CopyN(&record, server, int64(be.Uint16(record.Bytes()[3:]))); err != nil || !pass(client, record.Bytes()) {
					return
				}
			}
		})
	})
}

func write(w io.Writer, records ...[]byte) bool {
	_, err := w.Write(slices.Concat(records...))
	return err == nil
}

func TestARecordedSessionIsWorthNothing(t *testing.T) {
	t.Parallel()
	var up, down logBuffer
	a := open(t, Options{Table: newTable(1, 64).fill(0, 9)})
	b := open(t, Options{Table: newTable(2, 64), Peers: peers(tap(t, a.address, &up, func(w io.Writer, record []byte) bool {
		return write(io.MultiWriter(&down, w), record)
	}))})
	eventually.True(t, patience, "the session is whole", func() bool { return b.peer().Complete })
	b.Close()

	if client := flowIn(8, 1).Client; strings.Contains(down.String(), string(be.AppendUint16(client.Addr().AsSlice(), client.Port()))) {
		t.Error("a client's address can be read on the wire")
	}
	t.Run("to a receiver", func(t *testing.T) {
		table := newTable(2, 64)
		n := open(t, Options{Table: table, Peers: peers(serveWith(t, func(conn net.Conn) {
			_, _ = io.WriteString(conn, down.String())
			_, _ = io.Copy(io.Discard, conn)
		}))})
		expectRejection(t, n, ReasonMalformed)
		expectUntouched(t, table)
	})
	t.Run("to a sender", func(t *testing.T) {
		n := open(t, Options{Table: newTable(1, 64).fill(0, 9)})
		write(connect(t, n.address), []byte(up.String()))
		expectRejection(t, n, ReasonMalformed)
		if sent := n.counters.Sent.Load(); sent != 0 {
			t.Errorf("it sent %d records", sent)
		}
	})
}

func TestTamperingStoresNoPartOfAFrame(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		tamper   func(w io.Writer, record []byte) bool
		rejected uint64
	}{
		"replayed": {func(w io.Writer, r []byte) bool { return write(w, r, r) }, 1},
		"dropped":  {func(io.Writer, []byte) bool { return true }, 1},
		"altered": {func(w io.Writer, r []byte) bool {
			r[100]++
			return write(w, r)
		}, 1},
		"shortened":        {func(w io.Writer, r []byte) bool { return write(w, r[:len(r)/2]) }, 1},
		"cut in a record":  {func(w io.Writer, r []byte) bool { return !write(w, r[:len(r)/2]) }, 0},
		"cut between them": {func(w io.Writer, r []byte) bool { return !write(w, r) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			a := open(t, Options{Table: newTable(1, 3*maxRecords).fill(0, 3*maxRecords)})
			// A full frame starts with two full TLS records, so the third starts the second frame.
			var full int
			table := newTable(2, 64)
			b := open(t, Options{Table: table, Peers: peers(tap(t, a.address, io.Discard, func(w io.Writer, record []byte) bool {
				if len(record) > 16<<10 {
					if full++; full == 3 {
						return c.tamper(w, record)
					}
				}
				return write(w, record)
			}))})

			eventually.True(t, patience, "the connection ends", func() bool { return b.log.count("not receiving") > 0 })
			if table.storeCount() != maxRecords || len(table.sweepTimes()) != 0 || b.rejections(ReasonMalformed) != c.rejected {
				t.Errorf("%d records, %d sweeps; want the first frame alone and %d rejections", table.storeCount(), len(table.sweepTimes()), c.rejected)
			}
			b.SetPeers(peers(a.address))
			eventually.True(t, patience, "an honest path repairs it", func() bool { return table.copyCount() == 3*maxRecords })
		})
	}
}

func TestJunkIsRejected(t *testing.T) {
	t.Parallel()
	n := open(t, Options{Table: newTable(1, 64)})
	write(connect(t, n.address), []byte("GET / HTTP/1.1\r\n\r\n"))
	expectRejection(t, n, ReasonMalformed)
}

func TestSilentCallersAreBoundedAndLockNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lan := newNetwork(t)
		a := lan.open(newTable(1, 64))
		early := lan.open(newTable(2, 64), 1)
		time.Sleep(time.Second)

		start, ends := time.Now(), make(chan time.Duration, 3*maxPendingHandshakes)
		for range cap(ends) {
			conn, err := lan.dial(t.Context(), a.address)
			if err != nil {
				t.Fatal(err)
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(io.Discard, conn)
				ends <- time.Since(start)
			}()
		}
		synctest.Wait()
		if held := cap(ends) - len(ends); held != maxPendingHandshakes {
			t.Errorf("%d are held, want %d", held, maxPendingHandshakes)
		}
		late := lan.open(newTable(3, 64), 1)
		synctest.Wait()
		if !early.peer().Complete || !late.peer().Complete {
			t.Errorf("the peers: %+v and %+v", early.peer(), late.peer())
		}
		for range cap(ends) {
			within(t, "a silent caller stayed", <-ends, 0, peerTimeout)
		}
	})
}

func TestTooManyHandshakesEvictNoPeer(t *testing.T) {
	for name, c := range map[string]struct {
		listed bool
		junk   func(i int) netip.Addr
	}{
		"any caller, from one address's junk": {false, func(int) netip.Addr { return addressOf(2).Addr() }},
		"a listed one, from that of many":     {true, func(i int) netip.Addr { return addressOf(maps.TableID(2 + i)).Addr() }},
	} {
		var l pendingHandshakes
		first, _ := net.Pipe()
		l.add(handshake{first, addressOf(1).Addr(), c.listed})
		for i := range 3 * maxPendingHandshakes {
			conn, _ := net.Pipe()
			l.add(handshake{conn, c.junk(i), false})
		}
		if errors.Is(first.SetDeadline(time.Time{}), io.ErrClosedPipe) || len(l.pending) != maxPendingHandshakes {
			t.Errorf("%s: not spared, or %d callers are too many", name, len(l.pending))
		}
	}
}

func TestSubscribersAreBounded(t *testing.T) {
	var f feed
	var last *subscription
	for range maxSubscribers {
		last = f.subscribe(64)
	}
	if last == nil || f.subscribe(64) != nil {
		t.Fatalf("the limit is not %d", maxSubscribers)
	}
	if f.unsubscribe(last); f.subscribe(64) == nil {
		t.Error("a subscriber that left still counts")
	}
}
