package schema

import (
	"hash/crc32"
	"strconv"

	"github.com/apache/arrow/go/v15/arrow"
)

// AppendChecksum adds a few letters and digits that depend on every value of a row.
func AppendChecksum(dst []byte, record arrow.Record, row int) []byte {
	start := len(dst)
	for _, column := range record.Columns() {
		dst = append(AppendText(dst, column, row), 0)
	}
	return strconv.AppendUint(dst[:start], uint64(crc32.ChecksumIEEE(dst[start:])), 36)
}
