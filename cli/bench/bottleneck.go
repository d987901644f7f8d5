package bench

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/jobrun/jobrun/executor/jobfile"
)

// saturated is the share of a run for which something must be in use to count as its limit.
const saturated = 0.75

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// bottleneck names what a run spent its time waiting for. A component's times are those of the clock, and
// include its waits for a core, so the CPU comes first. Where nothing was saturated, it says just that.
func bottleneck(c *Case, r *run, live bool, cpus int) string {
	most := func(of func(Component) float64) Component {
		return slices.MaxFunc(c.Components, func(a, b Component) int { return cmp.Compare(of(a), of(b)) })
	}
	largest := most(func(c Component) float64 { return c.Share })
	busiest := most(func(c Component) float64 { return c.BusySeconds })
	serial := most(func(c Component) float64 { return c.SerialSeconds })
	busy := 0.0
	for _, component := range c.Components {
		busy += component.BusySeconds
	}
	executorsUse, serialUse := min(busy/r.seconds/float64(c.Executors), 1), min(serial.SerialSeconds/r.seconds, 1)
	paced := hasNode(r.graph, func(n *jobfile.Node) bool { return n.Name == busiest.Name && n.Traits.PacedRows > 0 })

	switch {
	case r.cores >= 0.85*float64(cpus):
		return fmt.Sprintf("the CPU, with %.1f of %d cores in use; the largest share is that of %s, %s", r.cores, cpus, largest.Name, percent(largest.Share))
	case paced && busiest.BusySeconds >= saturated*r.seconds:
		return busiest.Name + ", which holds rows back to its rate"
	case r.cores+r.queuedCores >= float64(cpus), r.queuedCores >= max(r.cores, 0.5):
		return fmt.Sprintf("the CPU, of which other programs left it %.1f of %d cores; the largest share is that of %s, %s", r.cores, cpus, largest.Name, percent(largest.Share))
	case serialUse >= saturated && serialUse >= executorsUse:
		return fmt.Sprintf("%s, which %s for %s of the run%s", serial.Name, r.serialWork(serial.Name), percent(serialUse), r.poolWaits(serial.Name))
	case executorsUse >= saturated:
		text := fmt.Sprintf("the executors, busy for %s of the run, mostly in %s", percent(executorsUse), busiest.Name)
		if c.Executors < cpus {
			return text + fmt.Sprintf("; the job has %d, and the machine %d cores", c.Executors, cpus)
		}
		return text + fmt.Sprintf("; they used %.1f of %d cores", r.cores, cpus)
	}
	for _, source := range r.graph.Sources {
		if held := r.report.Components[source.Name].BlockedSeconds / r.seconds; live && source.Delivers.Stream() && held < 1-saturated {
			return fmt.Sprintf("%s, which got no messages faster; the rest of the job held it back for only %s of the run", source.Name, percent(held))
		}
	}
	return fmt.Sprintf("none for the whole run; the executors were busy for %s of it, and the largest share is that of %s, %s",
		percent(executorsUse), largest.Name, percent(largest.Share))
}

func (r *run) serialWork(name string) string {
	switch jobfile.Role(r.report.Components[name].Role) {
	case jobfile.Source:
		return "was reading"
	case jobfile.Sink:
		return "was writing or waiting for confirmation"
	}
	return "was working on one batch at a time"
}

func (r *run) poolWaits(name string) string {
	for _, node := range r.graph.Nodes {
		if node.Name == name && node.Connection != nil {
			if waits := r.report.Connections[node.Connection.Name].Waits; waits > 0 {
				return fmt.Sprintf("; batches waited %d times for the pool of %s", waits, node.Connection.Name)
			}
		}
	}
	return ""
}
