package maglev

import (
	"crypto/sha256"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// numbered returns n members of weight 1, with consecutive addresses.
func numbered(first netip.AddrPort, n int) []Member {
	members := make([]Member, n)
	for i, addr := 0, first.Addr(); i < n; i, addr = i+1, addr.Next() {
		members[i] = Member{netip.AddrPortFrom(addr, first.Port()), 1}
	}
	return members
}

func drawMembers(t *rapid.T, least int, maxWeight uint32) []Member {
	first := netip.MustParseAddr(rapid.SampledFrom([]string{"10.0.0.1", "fd00::1"}).Draw(t, "first"))
	n := rapid.OneOf(rapid.IntRange(least, 16), rapid.IntRange(least, 1024)).Draw(t, "n")
	members := numbered(netip.AddrPortFrom(first, 443), n)
	for i := range members {
		members[i].Weight = rapid.Uint32Range(1, maxWeight).Draw(t, "weight")
	}
	return members
}

// moves counts, for each of before, the entries that lead to another address in
// the table of after.
func moves(before, after []Member) []int {
	places := map[netip.AddrPort]int{}
	for i, m := range after {
		places[m.Address] = i + 1
	}
	placeAfter := make([]int, len(before)) // -1 for one that has left
	for i, m := range before {
		placeAfter[i] = places[m.Address] - 1
	}

	moved, table := make([]int, len(before)), Table(after)
	for entry, i := range Table(before) {
		if int(table[entry]) != placeAfter[i] {
			moved[i]++
		}
	}
	return moved
}

// One entry is under 1% of any share of 100 entries or more.
func TestEachShareIsExactToOneEntry(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := drawMembers(t, 1, rapid.SampledFrom([]uint32{1, 100, math.MaxUint32}).Draw(t, "maxWeight"))
		entries := make([]float64, len(members))
		for _, i := range Table(members) {
			entries[i]++
		}
		var total float64
		for _, m := range members {
			total += float64(m.Weight)
		}
		for i, m := range members {
			if want := Size * float64(m.Weight) / total; math.Abs(entries[i]-want) >= 1 {
				t.Fatalf("%v has %v entries, want %.2f", m, entries[i], want)
			}
		}
	})
}

func TestOrderAndScaleDoNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := drawMembers(t, 1, 100)
		other := slices.Clone(rapid.Permutation(members).Draw(t, "order"))
		scale := rapid.Uint32Range(1, math.MaxUint32/100).Draw(t, "scale")
		for i := range other {
			other[i].Weight *= scale
		}
		if slices.Max(moves(members, other)) > 0 {
			t.Fatal("the tables differ")
		}
	})
}

// Maglev also moves a few entries between those that stay, most with hundreds of
// unequal members. The addresses are fixed, as rare pairs hash to like strides.
// The needless moves stay near 1% of the table, which is many shares of a large pool.
func TestRemovingOneOfAFewEqualsMovesAtMostATenthMore(t *testing.T) {
	var members []Member
	for n := 1; n <= 16; n++ {
		members = append(members, Member{Address: netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(n)}), 6443), Weight: 1})
		if n == 1 {
			continue
		}
		total := 0
		for _, moved := range moves(members, slices.Delete(slices.Clone(members), n/2, n/2+1)) {
			total += moved
		}
		if shares := float64(total*n) / Size; shares > 1.1 {
			t.Errorf("removing one of %d moved %.2f shares, want at most 1.1", n, shares)
		}
	}
}

func TestRemovingAMemberMovesLittleMoreThanItsShare(t *testing.T) {
	const slack = Size * 2 / 100
	rapid.Check(t, func(t *rapid.T) {
		members := drawMembers(t, 2, rapid.SampledFrom([]uint32{1, 100}).Draw(t, "maxWeight"))
		at := rapid.IntRange(0, len(members)-1).Draw(t, "removed")
		needless := 0
		for i, moved := range moves(members, slices.Delete(slices.Clone(members), at, at+1)) {
			if i != at {
				needless += moved
			}
		}
		if needless > slack {
			t.Fatalf("%d entries moved between the %d that stayed, want at most %d", needless, len(members)-1, slack)
		}
	})
}

// A change here would send a flow to different backends on nodes of different
// releases. Fix the code, never the digests.
func TestTablesNeverChange(t *testing.T) {
	weighted := []Member{
		{netip.MustParseAddrPort("10.0.0.11:6443"), 1},
		{netip.MustParseAddrPort("10.0.0.11:6444"), 7},
		{netip.MustParseAddrPort("[fd00::13]:6443"), 100},
	}
	for want, members := range map[string][]Member{
		"26f262efdb37f1e5": numbered(netip.MustParseAddrPort("10.0.0.11:6443"), 3),
		"1cb9b162bea5ef88": numbered(netip.MustParseAddrPort("[fd00::1]:443"), 1024),
		"c2f688200a07a138": weighted,
	} {
		digest := sha256.Sum256(fmt.Append(nil, Table(members)))
		if got := fmt.Sprintf("%x", digest[:8]); got != want {
			t.Errorf("digest for %d members = %s, want %s", len(members), got, want)
		}
	}
}

func TestNoMembersGiveNoTable(t *testing.T) {
	if table := Table(nil); table != nil {
		t.Errorf("got %d entries", len(table))
	}
}

func BenchmarkTable(b *testing.B) {
	for _, n := range []int{3, 100, 1024} {
		members := numbered(netip.MustParseAddrPort("10.0.0.1:443"), n)
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				Table(members)
			}
		})
	}
}
