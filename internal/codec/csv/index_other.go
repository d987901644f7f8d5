//go:build !amd64 || purego

package csv

// scanRegular leaves everything to scanRecord.
func (x *index) scanRegular(data []byte, _ int) (reached int) { return len(data) }
