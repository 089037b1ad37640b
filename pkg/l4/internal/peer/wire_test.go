package peer

import (
	"bytes"
	"encoding/hex"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/maps"
)

func unhex(t testing.TB, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func decode(b []byte) (frame, error) { return decodeAs(version1, b) }

func decodeAs(version string, b []byte) (frame, error) {
	return (&frameReader{r: bytes.NewReader(b), version: version}).next()
}

// goldenFrame has every flag, stage and path.
func goldenFrame() frame {
	at := netip.MustParseAddrPort
	nat := flowIn(1, 0x7abbccdd)
	nat.Path, nat.Source = maps.PathNAT, at("192.0.2.2:61000")
	nat.ClientExpects, nat.BackendExpects, nat.Answered, nat.Idle = 0x01020304, 0x05060708, true, 2560*time.Millisecond

	dsr := flowIn(2, 2)
	dsr.Stage, dsr.ClientFIN = maps.StageFinishing, true

	direct := flowIn(3, 3)
	direct.Path, direct.Stage, direct.BackendFIN = maps.PathDirect, maps.StageClosed, true

	relay := flowIn(4, 4)
	relay.Path, relay.Stage, relay.Target.Backend = maps.PathRelay, maps.StageAborted, at("[::1]:80")

	ipip := flowIn(5, 5)
	ipip.Path, ipip.Client, ipip.Source = maps.PathIPIP, at("[2001:db8::c]:40000"), at("[2001:db8::2]:0")
	ipip.Target = maps.TargetKey{Listener: maps.Listener{Address: at("[2001:db8::1]:53"), UDP: true}, Backend: at("[2001:db8::b]:53")}

	return frame{kind: kindRoundEnd, sent: 0x300, upTo: 0x200, echo: 0x100, records: []maps.Record{nat, dsr, direct, relay, ipip}}
}

// TestVersion1 must never change: nodes of different releases talk during an upgrade.
func TestVersion1(t *testing.T) {
	golden := unhex(t, `
		03 0005 00000106 0000000000000300 0000000000000200 0000000000000100
		12 00 01 01 7abbccdd 00000100 01020304 05060708  c0000201 01bb  c000020b 20fb  0a000001 9c40  c0000202 ee48
		04 00 02 02 00000002 00000000 00000000 00000000  c0000201 01bb  c000020b 20fb  0a000002 9c40
		08 00 03 03 00000003 00000000 00000000 00000000  c0000201 01bb  c000020b 20fb  0a000003 9c40
		00 02 04 04 00000004 00000000 00000000 00000000  c0000201 01bb  00000000000000000000000000000001 0050  0a000004 9c40
		11 0f 01 05 00000005 00000000 00000000 00000000
			20010db8000000000000000000000001 0035  20010db800000000000000000000000b 0035
			20010db800000000000000000000000c 9c40  20010db8000000000000000000000002 0000`)
	want := goldenFrame()
	if got, _ := want.append(nil); !bytes.Equal(got, golden) {
		t.Errorf("encoded\n%x, want\n%x", got, golden)
	}
	if got, err := decode(golden); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v\nwant %+v", got, err, want)
	}
	if kindChanges != 1 || kindRound != 2 || version1 != "lbd-sync/1" {
		t.Error("a name or a number has changed")
	}

	var small bytes.Buffer
	if err := errors.Join(hello{0x7abbccdd, 1 << 20}.write(&small), writeHeartbeat(&small, 0x1234)); err != nil {
		t.Fatal(err)
	}
	if want := unhex(t, "7abbccdd 00100000  0000000000001234"); !bytes.Equal(small.Bytes(), want) {
		t.Errorf("a hello and a beat: %x, want %x", small.Bytes(), want)
	}

	// The public key is what openssl derives by `kdf HKDF` and `pkey -pubout`.
	id, err := newIdentity(rightKey)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := hex.EncodeToString(id.public), "7730c3b6b46a21d16694da6b3cdc1c63314daf14dac520ceeaa9b7e31e4fe171"; got != want {
		t.Errorf("the identity is %s, want %s", got, want)
	}
}

// TestVersion2 must never change either. All that it leaves out is as in version 1.
func TestVersion2(t *testing.T) {
	golden := unhex(t, `
		83 0001 00000026 0000000000000300 0000000000000200 0000000000000100
		04 00 02 02 00000002 00000000 00000000 00000000  c0000201 01bb  c000020b 20fb  0a000002 9c40`)
	want := goldenFrame()
	want.serving, want.records = true, want.records[1:2]
	if got, _ := want.append(nil); !bytes.Equal(got, golden) {
		t.Errorf("encoded\n%x, want\n%x", got, golden)
	}
	if got, err := decodeAs("lbd-sync/2", golden); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v\nwant %+v", got, err, want)
	}
	if got, err := decodeAs(version1, golden); err == nil {
		t.Errorf("version 1 decoded %+v", got)
	}
	if !slices.Equal(versions, []string{"lbd-sync/2", "lbd-sync/1"}) {
		t.Errorf("the versions are %q", versions)
	}
}

// unsoundFrames each end a round, and have a sound record before any fault in another.
func unsoundFrames() map[string][]byte {
	sound := encode(kindRoundEnd, flowIn(0, 1), flowIn(1, 1))
	second := headerSize + (len(sound)-headerSize)/2
	with := func(at int, b ...byte) []byte {
		frame := slices.Clone(sound)
		copy(frame[at:], b)
		return frame
	}
	sourced := flowIn(1, 1)
	sourced.Source = netip.MustParseAddrPort("0.0.0.1:1")
	noSource := encode(kindRoundEnd, flowIn(0, 1), sourced)
	noSource[len(noSource)-3] = 0

	return map[string][]byte{
		"kind zero":               with(0, 0),
		"an unknown kind":         with(0, 4),
		"serving, of kind zero":   with(0, flagServing),
		"too many records":        with(1, 0x04, 0x01),
		"a record too few":        with(1, 0, 3),
		"bytes left over":         with(1, 0, 1),
		"too many bytes":          with(3, 0xff),
		"a negative time":         with(7, 0x80),
		"changes from the future": with(22, 1),
		"a negative echo":         with(23, 0x80),
		"an unknown flag":         with(second, 0x20),
		"a missing source":        with(second, flagSource),
		"an unspecified source":   noSource,
		"a short address":         with(second+1, 0x04),
		"the family of nothing":   with(second+1, 0x08),
		"stage zero":              with(second+2, 0),
		"an unknown stage":        with(second+2, 5),
		"path zero":               with(second+3, 0),
		"an unknown path":         with(second+3, 6),
		"no carrier":              with(second+7, 0),
		"a carrier of 32 bits":    with(second+4, 0x80),
	}
}

func TestNoPrefixOfAFrameDecodes(t *testing.T) {
	whole := encode(kindRound, goldenFrame().records...)
	for size := range whole {
		if f, err := decode(whole[:size]); !errors.Is(err, errClosed) {
			t.Fatalf("%d bytes: %+v, %v", size, f, err)
		}
	}
}

func TestARecordThatWouldBeRefusedIsLeftOut(t *testing.T) {
	records := slices.Repeat([]maps.Record{flowIn(0, 1)}, 6)
	records[0].Carrier = 0
	records[1].Stage = 0
	records[2].Path = 0xff
	records[3].Client = netip.AddrPort{}
	records[4].Source, records[4].Idle = netip.MustParseAddrPort("[::]:0"), -time.Second

	f, err := decode(encode(kindRound, records...))
	if want := []maps.Record{flowIn(0, 1), flowIn(0, 1)}; err != nil || !slices.Equal(f.records, want) {
		t.Errorf("got %+v, %v", f.records, err)
	}
}

func TestFramesCostNoAllocation(t *testing.T) {
	f := goldenFrame()
	var stream bytes.Reader
	reader := frameReader{r: &stream}
	var buffer []byte
	if got := testing.AllocsPerRun(10, func() {
		buffer, _ = f.append(buffer[:0])
		stream.Reset(buffer)
		if _, err := reader.next(); err != nil {
			t.Fatal(err)
		}
	}); got != 0 {
		t.Errorf("%v allocations a frame", got)
	}
}

// FuzzDecode checks that whatever decodes has no other encoding.
func FuzzDecode(f *testing.F) {
	f.Add(encode(kindChanges))
	f.Add(encode(kindRoundEnd, goldenFrame().records...))
	for _, frame := range unsoundFrames() {
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		stream := bytes.NewReader(b)
		frame, err := (&frameReader{r: stream, version: version2}).next()
		if err != nil {
			return
		}
		if again, _ := frame.append(nil); !bytes.Equal(again, b[:len(b)-stream.Len()]) {
			t.Errorf("%x decodes to %+v, which encodes to %x", b, frame, again)
		}
	})
}
