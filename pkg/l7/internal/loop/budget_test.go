package loop

import (
	"slices"
	"testing"
	"testing/synctest"
)

func TestTheHeaviestAccountsOfAnyLoopAreShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const mebibyte = 1 << 20
		budget := NewBudget(16 * mebibyte)
		idle, busy := New(budget), New(budget)
		shed := make(chan string, 10)
		fill := func(l *Loop, name string, bytes int) (a *Account) {
			l.Do(func() {
				a = l.NewAccount(func() { shed <- name })
				a.Add(Allowance + bytes)
			})
			return a
		}
		want := func(used int, names ...string) {
			t.Helper()
			synctest.Wait()
			var got []string
			for len(shed) > 0 {
				got = append(got, <-shed)
			}
			if slices.Sort(got); !slices.Equal(got, names) || budget.Used() != used {
				t.Fatalf("%v were shed and %d bytes count, want %v and %d", got, budget.Used(), names, used)
			}
		}

		for range 1000 {
			fill(busy, "ordinary", 0)
		}
		busy.Do(func() { busy.NewAccount(nil).Add(Allowance + 7*mebibyte) })
		heaviest, light := fill(idle, "heaviest", 6*mebibyte), fill(busy, "light", 3*mebibyte)
		want(16 * mebibyte)
		fill(busy, "last", mebibyte)
		want(11*mebibyte, "heaviest")

		idle.Do(func() { heaviest.Add(-heaviest.Held()) })
		busy.Do(light.Close)
		want(8 * mebibyte)
		fill(busy, "huge", 100*mebibyte)
		want(8*mebibyte, "huge")
	})
}

func TestTheTotalIsBoundedHoweverLittleEachHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, each = 1 << 20, 4 << 10
		budget := NewBudget(limit)
		l := New(budget)
		shed := map[string]int{}
		open := func(name string, held int) {
			l.Do(func() {
				a := l.NewAccount(func() { shed[name]++ })
				a.AddFixed(each)
				a.Add(held)
			})
		}
		for range 10 {
			open("within its allowance", Allowance)
		}
		for range TotalFactor*limit/each + 3 {
			open("idle", 0)
		}
		synctest.Wait()
		if shed["within its allowance"] != 10 || shed["idle"] != 3 || budget.used[total].Load() != TotalFactor*limit {
			t.Errorf("%v were shed, and the total is %d", shed, budget.used[total].Load())
		}
	})
}
