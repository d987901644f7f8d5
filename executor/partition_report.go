package executor

import (
	"cmp"
	"maps"
	"slices"
)

// addTo adds the runs of all partitions, past and present, to the process's report.
func (c *copies) addTo(report *Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, component := range report.Components {
		if component.Committed != nil {
			component.Committed = new(true) // until a run says otherwise
			report.Components[name] = component
		}
	}
	for _, number := range slices.Sorted(maps.Keys(c.running)) {
		present := c.running[number].report()
		report.add(present)
		if present.Began {
			report.Status = StatusRunning
		}
		if c.Partitions > 1 {
			report.Partitions = append(report.Partitions, number)
		}
	}
	report.add(&c.past)
	if c.StandsBy() {
		report.Status = StatusStandby
	}
}

// ended drops what is true only of a run that is under way. What a lost run had not committed is another's to write.
func (r *Report) ended(lost bool) *Report {
	for name, component := range r.Components {
		component.Lag, component.Retrying = 0, ""
		if lost {
			component.Committed = nil
		}
		r.Components[name] = component
	}
	for name, connection := range r.Connections {
		connection.Pools = nil
		r.Connections[name] = connection
	}
	return r
}

func (r *Report) add(other *Report) {
	if r.Components == nil {
		r.Components, r.Connections = map[string]ComponentReport{}, map[string]ConnectionReport{}
	}
	r.Began, r.RejectsFile = r.Began || other.Began, cmp.Or(r.RejectsFile, other.RejectsFile)
	r.StoredRejects += other.StoredRejects
	r.Checkpoints += other.Checkpoints
	for _, name := range other.Order {
		if _, known := r.Components[name]; !known {
			r.Order = append(r.Order, name)
		}
	}
	for name, component := range other.Components {
		r.Components[name] = r.Components[name].plus(component)
	}
	for name, connection := range other.Connections {
		r.Connections[name] = r.Connections[name].plus(connection)
	}
}

func (a ComponentReport) plus(b ComponentReport) ComponentReport {
	a.Type, a.Role, a.writesRows = cmp.Or(a.Type, b.Type), cmp.Or(a.Role, b.Role), a.writesRows || b.writesRows
	a.ExpectedBytes += b.ExpectedBytes
	a.ExpectedRows += b.ExpectedRows
	a.RejectReasons, a.WaitingSeconds = addReasons(a.RejectReasons, b.RejectReasons), max(a.WaitingSeconds, b.WaitingSeconds)
	a.RowsIn += b.RowsIn
	a.RowsOut += b.RowsOut
	a.Rejected += b.Rejected
	a.Dropped += b.Dropped
	a.Nulled += b.Nulled
	a.Duplicates += b.Duplicates
	a.Retries += b.Retries
	a.Bytes += b.Bytes
	a.Lag += b.Lag
	a.BusySeconds += b.BusySeconds
	a.SerialSeconds += b.SerialSeconds
	a.BlockedSeconds += b.BlockedSeconds
	a.LastReject, a.Retrying = cmp.Or(a.LastReject, b.LastReject), cmp.Or(a.Retrying, b.Retrying)
	if a.Committed == nil || b.Committed != nil && !*b.Committed {
		a.Committed = b.Committed
	}
	return a
}

// plus adds the pools of one executor's number together. MaxOpen is that of the run that had the most.
func (a ConnectionReport) plus(b ConnectionReport) ConnectionReport {
	a.Opened += b.Opened
	a.Evicted += b.Evicted
	a.Waits += b.Waits
	a.MaxOpen = max(a.MaxOpen, b.MaxOpen)
	for i, pool := range b.Pools {
		if i == len(a.Pools) {
			a.Pools = append(a.Pools, PoolReport{})
		}
		a.Pools[i].Open += pool.Open
		a.Pools[i].Idle += pool.Idle
	}
	return a
}
