package jobfile

import (
	"fmt"

	"github.com/jobrun/jobrun/components"
)

// checkPool warns of a min_idle that cannot hold. It is no fault, since the job runs rightly without it.
func (l *loader) checkPool(e *entry, pool components.Pool) {
	var warning string
	switch {
	case pool.MinIdle == 0:
		return
	case pool.MaxTotal >= 0 && pool.MinIdle > pool.MaxTotal:
		warning = fmt.Sprintf("min_idle is more than the max_total of %d, so it is never reached; lower it, or raise max_total", pool.MaxTotal)
	case pool.MaxIdle >= 0 && pool.MinIdle > pool.MaxIdle:
		warning = fmt.Sprintf("min_idle is more than the max_idle of %d, so it is never reached; lower it, or raise max_idle", pool.MaxIdle)
	case pool.Evict == nil:
		warning = "min_idle has no effect, since only an eviction run opens idle connections; add evict: {every: 30s}, or remove it"
	default:
		return
	}
	l.warnings = append(l.warnings, Fault{Position: position(e.locate("pool.min_idle")), Message: "warning: " + e.name.Value + ": " + warning})
}
