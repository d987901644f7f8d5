//go:build !purego

package csv

import (
	"slices"

	"golang.org/x/sys/cpu"
)

// scanRegular adds records from start on, for as long as their quotes follow
// RFC 4180 and there is room. It returns how far it looked.
func (x *index) scanRegular(data []byte, start int) (reached int) {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasBMI1 || !cpu.X86.HasPCLMULQDQ || len(data)-start <= 2*stride {
		return len(data)
	}
	const room = 4 * stride
	ends, records := slices.Grow(x.ends, room), slices.Grow(x.records, room)
	reached, endCount, recordCount := indexAVX2(data[:len(data)-1], start, x.delimiter, ends, records)
	x.records = records[:recordCount]
	x.ends = ends[:endCount][:x.records[recordCount-1]+1]
	return reached
}

// indexAVX2 appends to ends and records within their capacity, and returns
// their new lengths. It reads one byte past data.
//
//go:noescape
func indexAVX2(data []byte, start int, delimiter byte, ends, records []int32) (reached, endCount, recordCount int)
