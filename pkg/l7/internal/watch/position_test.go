package watch

import "testing"

func TestBusyWatchesDateTheBookmarksOfQuietOnes(t *testing.T) {
	var timeline Timeline
	for second := range 2 * maxMarks {
		var merged Position
		merged.Merge(Position{Version: 1000 + uint64(second), Date: at(second)})
		merged.Merge(Position{Version: 500})
		merged.Merge(Position{Date: at(second + 100)}) // its version is unknown, so it dates nothing
		timeline.Mark(merged)
	}
	for name, c := range map[string]struct {
		position Position
		start    int
		want     bool
	}{
		"an event since the start":      {Position{Date: at(400)}, 400, true},
		"an event before it":            {Position{Version: 1399, Date: at(399)}, 400, false},
		"a bookmark since":              {Position{Version: 1400}, 400, true},
		"a bookmark before":             {Position{Version: 1399}, 400, false},
		"nothing to date it by":         {Position{Version: 9999}, 600, false},
		"a start that is long gone":     {Position{Version: 1400}, 10, true},
		"and a bookmark nearly as long": {Position{Version: 1020}, 10, false},
	} {
		if got := timeline.Known(c.position, at(c.start)); got != c.want {
			t.Errorf("%s: known is %t", name, got)
		}
	}
	if len(timeline.marks) != maxMarks {
		t.Errorf("it keeps %d marks", len(timeline.marks))
	}
}
