package keyed

import (
	"testing"
	"time"
	_ "time/tzdata"
)

func TestADayStartsAtItsFirstInstant(t *testing.T) {
	// Sao Paulo and Beirut skip midnight, Havana repeats it, and Apia skipped a day.
	for _, name := range []string{"Europe/Paris", "America/Sao_Paulo", "Asia/Beirut", "America/Havana", "Pacific/Apia"} {
		zone, err := time.LoadLocation(name)
		if err != nil {
			t.Fatal(err)
		}
		c := calendar{zone, time.Microsecond}
		for day := time.Date(2011, 1, 1, 0, 0, 0, 0, time.UTC); day.Year() < 2019; day = day.AddDate(0, 0, 1) {
			midnight := day.UnixMicro()
			if start := c.instant(midnight); c.wall(start) < midnight || c.wall(start-1) >= midnight {
				t.Errorf("%s: %s starts at %s", name, day.Format(time.DateOnly), time.UnixMicro(start).In(zone))
			}
		}
	}
}
