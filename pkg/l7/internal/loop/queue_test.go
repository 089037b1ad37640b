package loop

import "testing"

func TestAQueueShrinksAsItEmpties(t *testing.T) {
	account := New(NewBudget(1 << 30)).NewAccount(nil)
	q := account.NewQueue()
	q.Append(append(make([]byte, 1<<20-4), "last"...))
	q.Discard(1<<20 - 4)
	if string(q.Bytes()) != "last" || account.Held() > 1<<10 {
		t.Errorf("%q takes %d bytes", q.Bytes(), account.Held())
	}
}
