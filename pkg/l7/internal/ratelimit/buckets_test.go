package ratelimit

import (
	"math/rand/v2"
	"testing"
	"time"
)

func admitted(table *Buckets, key Key, rate Rate, now time.Duration, requests int) (n int) {
	for range requests {
		if table.Take(key, rate, now) {
			n++
		}
	}
	return n
}

func TestABucketLeaks(t *testing.T) {
	table, rate := new(Buckets), Rate{Interval: 100 * time.Millisecond, Burst: 50}
	for _, step := range []struct {
		at   time.Duration
		want int
	}{{0, 51}, {99 * time.Millisecond, 0}, {100 * time.Millisecond, 1}, {1100 * time.Millisecond, 10}, {time.Hour, 51}} {
		if got := admitted(table, 1, rate, step.at, 100); got != step.want {
			t.Errorf("at %v, %d requests passed, want %d", step.at, got, step.want)
		}
	}
}

func TestAFloodFreesNoClient(t *testing.T) {
	table, rate := new(Buckets), Rate{Interval: time.Minute, Burst: 2}
	const refused, atItsLimit, newcomer = 1, 2, 3
	admitted(table, refused, rate, 0, 4)
	admitted(table, atItsLimit, rate, 0, 3)
	for range 4 * sets * ways {
		table.Take(Key(rand.Uint64()), rate, time.Second)
	}
	for key, want := range map[Key]int{refused: 0, atItsLimit: 0, newcomer: 3} {
		if got := admitted(table, key, rate, 2*time.Second, 10); got != want {
			t.Errorf("client %d got %d requests through, want %d", key, got, want)
		}
	}
}

func TestANewClientIsCountedAmongRefusedOnes(t *testing.T) {
	table, rate := new(Buckets), Rate{Interval: time.Minute, Burst: 2}
	for i := range Key(ways + 1) {
		if got := admitted(table, 1+i*sets, rate, time.Duration(i)*time.Second, 10); got != 3 {
			t.Errorf("client %d got %d requests through, want 3", i, got)
		}
	}
	for i := Key(1); i <= ways; i++ {
		if table.Take(1+i*sets, rate, 10*time.Second) {
			t.Errorf("client %d was forgotten, and not the first", i)
		}
	}
}
