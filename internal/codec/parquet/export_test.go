package parquet

import "testing"

// StreamAllPages has every page count as large until the test ends.
func StreamAllPages(t *testing.T) {
	usual := largePage
	largePage = 0
	t.Cleanup(func() { largePage = usual })
}
