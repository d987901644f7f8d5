package kafka

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/jobrun/jobrun/components"
)

// A partition's position is kept twice. The job's checkpoint has it as of the same rows as the files and keyed steps, which
// makes those exact. The group has it a moment later, for other copies and for monitoring. Reading resumes from the further
// of the two, unless another program has set the group's offset, as an administrator does to read a topic again.

// partitionID names a partition.
type partitionID struct {
	Topic  string `json:"topic"`
	Number int32  `json:"partition"`
}

func (id partitionID) String() string { return id.Topic + "/" + strconv.Itoa(int(id.Number)) }

func byName(a, b partitionID) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Number, b.Number))
}

// offset is that of the next record, with the leader epoch of the one before it, or -1.
type offset struct {
	At    int64 `json:"offset"`
	Epoch int32 `json:"epoch"`
}

func further(a, b offset) offset {
	if b.At > a.At {
		return b
	}
	return a
}

// tenure says whether a partition is this copy's to read.
type tenure int

const (
	released tenure = iota // it is not, and what becomes of its chunks no longer moves its position
	held
	inDoubt // the group has dropped this copy, which may get the partition back
)

// partition is the state of one partition. The lock of positions guards it.
type partition struct {
	partitionID
	// topicID tells the topic from an earlier one of its name.
	topicID string
	// lineage is shared by the positions that follow from each other by reading alone.
	lineage string
	tenure  tenure
	// Records before read have gone to the job, those before done are confirmed, those before acked
	// have their rejects and state on disk too, and the group has committed.
	read, done, acked, committed offset
	// sent has what each output has committed, where that is beyond acked.
	sent map[string]mark
	// changed says that the group has older offsets or marks.
	changed bool
	// stable is where the committed records end, as far as is known.
	stable int64
	// truncatedTo, if not nil, is where the log was found to differ from what had been read.
	truncatedTo *int64
}

// positions has every partition that the input has read.
type positions struct {
	mu  sync.Mutex
	all map[partitionID]*partition
	// ends has the end of each partition when the run began.
	ends map[partitionID]int64
	// rewound says that confirmed rows were in a transaction that failed, and reading has not yet gone back to them.
	rewound atomic.Bool
}

// note is the metadata of an offset that jobrun commits.
type note struct {
	Lineage string          `json:"jobrun"`
	TopicID string          `json:"topic_id"`
	Sent    map[string]mark `json:"sent,omitempty"`
}

// groupOffset is what a group has for a partition. The lineage is empty if another program has committed it.
type groupOffset struct {
	offset
	note
}

func groupOffsets(fetched kadm.OffsetResponses) map[partitionID]*groupOffset {
	offsets := map[partitionID]*groupOffset{}
	fetched.Each(func(o kadm.OffsetResponse) {
		if o.At < 0 {
			return
		}
		found := &groupOffset{offset: offset{o.At, o.LeaderEpoch}}
		if json.Unmarshal([]byte(o.Metadata), &found.note) != nil {
			found.note = note{}
		}
		offsets[partitionID{o.Topic, o.Partition}] = found
	})
	return offsets
}

// toCommit forgets the marks that acked has passed, and returns what the group should have.
func (p *partition) toCommit() kadm.Offset {
	maps.DeleteFunc(p.sent, func(_ string, m mark) bool { return m.Offset < p.acked.At })
	text, _ := json.Marshal(note{p.lineage, p.topicID, p.sent}) // it has only texts and numbers
	return kadm.Offset{Topic: p.Topic, Partition: p.Number, At: p.acked.At, LeaderEpoch: p.acked.Epoch, Metadata: string(text)}
}

// savedInput is the input's value in a checkpoint.
type savedInput struct {
	Group      string           `json:"group"`
	Partitions []savedPartition `json:"partitions"`
}

type savedPartition struct {
	partitionID
	offset
	TopicID string `json:"topic_id"`
	Lineage string `json:"lineage"`
}

// Save returns the positions of an input with a group.
func (in *Input) Save() ([]byte, error) {
	if in.Group == "" || in.run == nil {
		return nil, nil
	}
	saved, deferred := savedInput{Group: in.Group}, in.defersCommits()
	in.positions.mu.Lock()
	for _, p := range in.positions.all {
		at := p.done
		if deferred {
			at = p.committed
		}
		saved.Partitions = append(saved.Partitions, savedPartition{p.partitionID, at, p.topicID, p.lineage})
	}
	in.positions.mu.Unlock()
	slices.SortFunc(saved.Partitions, func(a, b savedPartition) int { return byName(a.partitionID, b.partitionID) })
	return json.Marshal(saved)
}

func (in *Input) restore(run *components.Run) error {
	in.positions.all = map[partitionID]*partition{}
	if len(run.Saved) == 0 || in.Group == "" {
		return nil
	}
	var saved savedInput
	if err := json.Unmarshal(run.Saved, &saved); err != nil {
		return fmt.Errorf("the stored offsets are damaged (%w); forget them with `jobrun state JOB --reset %s`, "+
			"after which the group goes on where the broker has it", err, in.name)
	}
	if saved.Group != in.Group {
		run.Log.Warn("the stored offsets are those of another group, so they do not apply", "group", saved.Group)
		return nil
	}
	for _, p := range saved.Partitions {
		if in.subscription.has(p.Topic) {
			in.positions.all[p.partitionID] = &partition{
				partitionID: p.partitionID, topicID: p.TopicID, lineage: p.Lineage, read: p.offset, done: p.offset, committed: p.offset,
			}
		}
	}
	return nil
}

// extent is what a broker tells of a partition.
type extent struct {
	topicID string
	// Records lie from first up to end, and those before stable are not in an open transaction.
	first, stable, end int64
}

// resume takes a partition, decides where to read it from, and counts what has been lost. The caller holds the lock.
func (in *Input) resume(id partitionID, log extent, group *groupOffset, start int64) *partition {
	p := in.positions.all[id]
	recreated := p != nil && p.topicID != log.topicID
	if group != nil && group.Lineage != "" && group.TopicID != log.topicID {
		recreated, group = true, nil
	}
	// A group that has since been committed on the new topic has counted the loss.
	if recreated && group == nil {
		unread := int64(1)
		if p != nil {
			unread = max(unread, p.stable-p.read.At)
		}
		in.run.Dropped(unread, id.String()+" is of another topic than the one that was read before, which may have had more records")
		start = log.first
	}
	known := p != nil && p.topicID == log.topicID && (group == nil || group.Lineage == p.lineage)
	switch {
	case known && p.tenure == released: // its chunks may still be on their way, and must not move the new position
		p = p.restartedAt(p.done, p.lineage)
	case known:
	case group != nil:
		p = p.replacedBy(id, log.topicID).restartedAt(group.offset, cmp.Or(group.Lineage, newToken()))
	default:
		p = p.replacedBy(id, log.topicID).restartedAt(offset{start, -1}, newToken())
	}
	p.sent = map[string]mark{}
	if group != nil {
		p.read, p.done, p.acked = further(p.read, group.offset), further(p.done, group.offset), further(p.acked, group.offset)
		maps.Copy(p.sent, group.Sent)
	}
	p = in.withinLog(p, log)
	p.tenure, p.changed, p.stable, p.truncatedTo = held, true, log.stable, nil
	in.positions.all[id] = p
	return p
}

// replacedBy releases a partition, which may be nil, and returns an empty one.
func (p *partition) replacedBy(id partitionID, topicID string) *partition {
	if p != nil {
		p.tenure = released
	}
	return &partition{partitionID: id, topicID: topicID}
}

// restartedAt releases a partition, and returns one that goes on from an offset.
func (p *partition) restartedAt(at offset, lineage string) *partition {
	p.tenure = released
	return &partition{
		partitionID: p.partitionID, topicID: p.topicID, lineage: lineage, truncatedTo: p.truncatedTo,
		read: at, done: at, acked: at, committed: at, sent: map[string]mark{},
	}
}

// withinLog moves a position that the log no longer has.
func (in *Input) withinLog(p *partition, log extent) *partition {
	if p.truncatedTo != nil || p.read.At > log.end {
		at := min(p.read.At, log.end)
		if p.truncatedTo != nil {
			at = min(at, *p.truncatedTo)
		} else if p.topicID == (kadm.TopicID{}).String() { // a broker before 2.8 does not tell that a topic is a new one
			at = log.first
		}
		in.run.Dropped(max(p.read.At-at, 1), p.String()+" was truncated, so the broker has lost records that it had confirmed")
		p = p.restartedAt(offset{at, -1}, newToken())
	}
	if p.read.At < log.first {
		in.run.Dropped(log.first-p.read.At, "offsets of "+p.String()+" expired or were deleted before they were read")
		p.read = offset{log.first, -1}
		if p.done == p.acked && p.tenure == released { // no chunk is on its way that would move them
			p.done, p.acked = p.read, p.read
		}
	}
	return p
}
