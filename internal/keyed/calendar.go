package keyed

import "time"

// calendar converts between instants and wall time, in which every day has 24 hours.
// Without a zone the two are the same.
type calendar struct {
	zone *time.Location
	unit time.Duration // of the times
}

func (c calendar) wall(instant int64) int64 {
	if c.zone == nil {
		return instant
	}
	second := int64(time.Second / c.unit)
	_, offset := time.Unix(floorTo(instant, second)/second, 0).In(c.zone).Zone()
	return instant + int64(offset)*second
}

// instant returns when the day that begins at a midnight starts. The clocks may skip that midnight, or show it twice.
func (c calendar) instant(midnight int64) int64 {
	if c.zone == nil {
		return midnight
	}
	day := int64(24 * time.Hour / c.unit)
	byOffsetAt := func(near int64) int64 { return midnight - (c.wall(near) - near) }
	before, after := byOffsetAt(midnight-day), byOffsetAt(midnight+day)
	if first := min(before, after); c.wall(first) >= midnight {
		return first
	}
	return max(before, after)
}
