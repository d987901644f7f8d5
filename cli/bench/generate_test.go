package bench

import (
	"testing"
	"time"

	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
)

func TestGeneratedTimesRiseAlikeInEveryTimestampType(t *testing.T) {
	columns := rt.Schema(t, "a: timestamp, b: timestamp_ntz, c: timestamp(9)")
	rows := rt.Rows(newGenerator(columns, 1, time.Date(2024, 1, 31, 12, 0, 0, 0, time.UTC), nil, false).record(2))
	rt.Equal(t, rows[1:], []string{`{"a":"2024-01-31T00:00:00.01Z","b":"2024-01-31T00:00:00.01","c":"2024-01-31T00:00:00.01Z"}`})
}
