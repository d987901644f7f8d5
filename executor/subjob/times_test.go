package subjob

import (
	"slices"
	"testing"
	"time"

	"github.com/jobrun/jobrun/components"
)

func TestPeriodsAreWhatLastsAMinuteOrMore(t *testing.T) {
	job := components.Job{Zone: time.UTC, Start: time.Date(2027, 3, 4, 10, 20, 30, 0, time.UTC)}
	for text, want := range map[string][]string{
		`a: "ts >= date_trunc('hour', run_time() - INTERVAL 1 HOUR)"`:     {"2027-03-04T09:00:00Z"},
		`a: [{path: "out/{{date_format(RUN_TIME(), 'HH(mm')}}.csv"}]`:     {"10(20"},
		`a: "if(n > 0, to_date(date_trunc('minute', run_time())), null)"`: {"2027-03-04"},
		`a: "hour(run_time()) + unix_timestamp(run_time())"`:              {"10", ""},
		`{a: run_time(), params: {b: {expr: hour(run_time())}}}`:          {""},
	} {
		if got := Periods([]byte(text), job); !slices.Equal(got, want) {
			t.Errorf("%s gave %q, want %q", text, got, want)
		}
	}
}
