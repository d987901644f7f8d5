package keyed

import (
	"slices"
	"time"
)

// Partitions describes a batch from a source that keeps order only within each of its partitions.
// Event time then follows the slowest of them. It is stored in journals.
type Partitions struct {
	// Names has every partition that the source reads, with or without rows in this batch.
	Names []string `json:"names"`
	// Backlogged has the indexes of those with messages waiting at the broker, which are never idle.
	Backlogged []int          `json:"backlogged,omitempty"`
	Runs       []PartitionRun `json:"runs"`
}

// PartitionRun says that the rows from the end of the run before up to End are from one partition.
type PartitionRun struct {
	Partition int `json:"partition"`
	End       int `json:"end"`
}

// Partitioned is the origin of such a batch. Its runs count units.
type Partitioned interface{ Partitions() *Partitions }

// PartitionsOf returns the partitions of rows that come from the given units of an origin, or nil if that has none.
// Nil units means that row i is unit i.
func PartitionsOf(origin any, units []int32) *Partitions {
	partitioned, ok := origin.(Partitioned)
	if !ok {
		return nil
	}
	whole := partitioned.Partitions()
	if whole == nil || units == nil {
		return whole
	}
	rows := &Partitions{Names: whole.Names, Backlogged: whole.Backlogged}
	start := 0
	for _, run := range whole.Runs {
		end, _ := slices.BinarySearch(units, int32(run.End))
		if end > start {
			rows.Runs = append(rows.Runs, PartitionRun{run.Partition, end})
		}
		start = end
	}
	return rows
}

// partitionClock follows one partition of a source.
type partitionClock struct {
	name       string
	time, last int64 // as in clock
	heardAt    int64 // by the wall clock
	resting    bool
	backlogged bool
}

// partitionWalk is the way through a batch that has partitions.
type partitionWalk struct {
	source *clock
	runs   []PartitionRun // those still to come
	end    int            // of the present run
	own    *partitionClock
	others int64 // the time of the slowest other partition that is waited for
}

// hearPartitions finds the partitions that rest. One with rows anywhere in the batch is waited for from its start.
func (c *clock) hearPartitions(batch *Partitions, at time.Time, idle time.Duration) {
	now := at.UnixMicro()
	if !slices.EqualFunc(c.partitions, batch.Names, func(p partitionClock, name string) bool { return p.name == name }) {
		known := map[string]partitionClock{}
		for _, p := range c.partitions {
			known[p.name] = p
		}
		c.partitions = make([]partitionClock, len(batch.Names))
		for i, name := range batch.Names {
			p, ok := known[name]
			if !ok {
				p = partitionClock{name: name, time: never, last: never, heardAt: now}
			}
			c.partitions[i] = p
		}
	}
	for _, run := range batch.Runs {
		c.partitions[run.Partition].heardAt = now
	}
	for i := range c.partitions {
		p := &c.partitions[i]
		p.backlogged, p.resting = false, idle > 0 && now-p.heardAt >= idle.Microseconds()
	}
	for _, i := range batch.Backlogged {
		c.partitions[i].backlogged, c.partitions[i].resting = true, false
	}
}

func (w *watermark) observePartition(row int, t int64) {
	walk := &w.walk
	for row >= walk.end {
		walk.nextRun()
	}
	p, c := walk.own, walk.source
	if t > p.time {
		p.time = w.believed(p.time, p.last, t)
	}
	if slowest := min(p.time, walk.others); slowest > c.time {
		c.time = slowest
		w.follow()
	}
	p.last, c.last = t, t
}

func (walk *partitionWalk) nextRun() {
	run, all := walk.runs[0], walk.source.partitions
	walk.runs, walk.end, walk.own, walk.others = walk.runs[1:], run.End, &all[run.Partition], always
	for i := range all {
		if i != run.Partition && !all[i].resting {
			walk.others = min(walk.others, all[i].time)
		}
	}
}

// furthestPartition returns the time of the partition that has come furthest.
func (c *clock) furthestPartition() int64 {
	furthest := int64(never)
	for _, p := range c.partitions {
		furthest = max(furthest, p.time)
	}
	return furthest
}

// silentPartition names a partition that holds the others back and has long had no rows, if there is one.
func (c *clock) silentPartition(now int64) string {
	furthest := c.furthestPartition()
	for _, p := range c.partitions {
		holdsBack := !p.resting && p.time <= c.time && p.time < furthest
		if holdsBack && !p.backlogged && now-p.heardAt >= longSilence.Microseconds() {
			return p.name
		}
	}
	return ""
}

// hasPartitions shares a byte with clock.resting, so that a snapshot without partitions is as it always was.
const hasPartitions = 2

func (c *clock) savePartitions(e *encoder) {
	if len(c.partitions) == 0 {
		e.flag(c.resting)
		return
	}
	e.data = append(e.data, byte(bit(c.resting))|hasPartitions)
	for _, p := range c.partitions {
		e.entry()
		e.bytes([]byte(p.name))
		e.word(p.time)
		e.word(p.last)
		e.word(p.heardAt)
	}
	e.endList()
}

func (c *clock) loadPartitions(d *decoder) {
	flags := d.take(1)
	if flags == nil {
		return
	}
	c.resting = flags[0]&1 != 0
	partitioned := flags[0]&hasPartitions != 0
	for partitioned && d.entry() {
		p := partitionClock{name: string(d.bytes()), time: d.word(), last: d.word(), heardAt: d.word()}
		p.backlogged = true // so it is not called silent before the next batch tells
		c.partitions = append(c.partitions, p)
	}
}
