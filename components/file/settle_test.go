package file

import (
	"testing"
	"time"

	"github.com/jobrun/jobrun/internal/store"
)

func TestAFileWithAnOldTimeSettlesOnlyWhenItStopsGrowing(t *testing.T) {
	start := time.Unix(1_000_000, 0)
	for name, skew := range map[string]time.Duration{"one clock": 0, "a server that is ahead": time.Hour} {
		s := settler{store: store.Local, quiet: 5 * time.Second}
		for _, look := range []struct {
			at, written time.Duration
			settled     bool
		}{{1, 0, false}, {4, 3, false}, {8, 8, false}, {12, 8, false}, {13, 8, true}} {
			file := candidate{Path: "a.csv", regular: true}
			file.Stamp = store.Stamp{Size: int64(look.written), Modified: 1, Changed: start.Add(skew + look.written*time.Second).UnixNano()}
			if settled, _, _ := s.split([]candidate{file}, start.Add(look.at*time.Second)); (len(settled) == 1) != look.settled {
				t.Errorf("%s: at %d s, settled is not %t", name, look.at, look.settled)
			}
		}
	}
}
