package fleet

import (
	"slices"
	"testing"
)

func TestAListHidesNoGapInAnEarlierWatch(t *testing.T) {
	var h history
	h.list(2)
	h.event(3)
	h.event(5)
	h.bookmark(7)
	h.list(9)
	h.event(10)
	if got, want := h.missed([]version{1, 2, 3, 4, 5, 6, 8, 9, 10, 11}), []version{4, 6, 11}; !slices.Equal(got, want) {
		t.Errorf("missed %v, want %v", got, want)
	}
}

func TestOnlyALaterEventIsNews(t *testing.T) {
	var h history
	h.list(5)
	if got := []bool{h.event(5), h.event(7), h.event(7), h.event(6)}; !slices.Equal(got, []bool{false, true, false, false}) {
		t.Errorf("after a list at 5, the events 5, 7, 7 and 6 count as news: %v", got)
	}
}
