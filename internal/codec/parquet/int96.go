package parquet

import (
	"encoding/binary"
	"fmt"
	"time"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/bitutil"

	"github.com/jobrun/jobrun/schema"
)

// INT96 is the timestamp of Spark, Hive and Impala: nanoseconds of the day, then the Julian day. No one column type
// has both its range and its precision, and it does not say whether it is in UTC. So the declared type decides.

func splitInt96(at parquet.Int96) (micros, nanos int64) {
	const julianEpoch, dayMicros = 2_440_588, 86_400_000_000
	micros, nanos = schema.SplitNanos(int64(binary.LittleEndian.Uint64(at[:8])))
	day := int64(int32(binary.LittleEndian.Uint32(at[8:])))
	return (day-julianEpoch)*dayMicros + micros, nanos
}

func (t *tree) int96Micros(at parquet.Int96) (int64, error) {
	micros, nanos := splitInt96(at)
	if nanos != 0 && !t.dropNanos {
		return 0, fmt.Errorf("a time %w", schema.ErrNanoseconds)
	}
	return micros, nil
}

// int96As returns an INT96 leaf as it is read for a declared type.
func (n node) int96As(declared arrow.DataType) *node {
	switch {
	case schema.IsNTZ(declared):
		n.Type = declared
	case schema.IsNano(declared) || declared.ID() == arrow.STRING:
		n.Type, n.newValues = schema.String, int96Texts // so that a time out of range rejects only its row
	}
	return &n
}

func int96Texts(r chunkReader) values {
	spell := func(t arrow.DataType, times []parquet.Int96, validity []byte) arrow.Array {
		texts := schema.Texts{Offsets: make([]int32, len(times)+1)}
		for row, at := range times {
			if validity == nil || bitutil.BitIsSet(validity, row) {
				micros, nanos := splitInt96(at)
				texts.Data = time.UnixMicro(micros).Add(time.Duration(nanos)).UTC().AppendFormat(texts.Data, time.RFC3339Nano)
			}
			texts.Offsets[row+1] = int32(len(texts.Data))
		}
		return schema.WrapTexts(t, texts, validity)
	}
	return &fixed[parquet.Int96]{fill: r.(pageReader[parquet.Int96]).ReadBatchInPage, wrap: spell}
}
