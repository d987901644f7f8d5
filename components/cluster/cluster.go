// Package cluster has the abilities by which copies of a job keep out of each other's way.
//
// Copies divide the messages of a shared source between them, so a step behind it would see
// only some rows of each key. Such a job needs an [Excluder] or a [Coordinator].
package cluster

import (
	"context"
	"errors"
)

// Advice ends each refusal of such a job.
const Advice = "at the top of the job, add `single_copy: true` if only one ever runs, " +
	"or name a nats or kafka connection as `state_in` to have the others stand by"

// Excluder is a shared source whose broker can keep every other copy of the job out.
type Excluder interface {
	// Exclude is called after Plan. Open must then fail while another copy is reading.
	Exclude()
}

// Coordinator is an [Owner] whose broker can hold the job's state, so that the copies elect a leader
// for each partition and take over from each other. Each partition is a run of its own, of a newly
// loaded job. A connection with one partition can hold the state of any job that names it as `state_in`.
type Coordinator interface {
	// PartitionCount is called after Plan. It returns 0 if, with these settings, no state can be held.
	PartitionCount() int
	// OpenStore connects to the store of all copies. If there is none it makes it, or without create returns nil.
	OpenStore(ctx context.Context, create bool) (Store, error)
}

// Owner is a source that is told when one copy of its job reads at a time.
type Owner interface {
	// Own is called before Open. The source then reads only that partition, and keeps its
	// order whatever a former leader still does.
	Own(partition int)
}

// Portable is a sink whose saved value can pass to the next leader. That of any other stays with its state folder.
type Portable interface {
	// SaveWhole is called before Open. What the sink saves must then refer to no file.
	SaveWhole()
}

// Singleton is a step or sink that may need the rows of all partitions.
type Singleton interface {
	// NeedsAllPartitions says why, and what to do. It returns nothing if, with these settings, it does not.
	NeedsAllPartitions() string
}

// ErrFenced means that a log does not end where its writer thought.
var ErrFenced = errors.New("another process has written to the log")

// Store is a set of named logs on a broker. Sequences ascend within a log, from above zero.
// Its methods are safe for concurrent use, and are called again after a passing fault.
type Store interface {
	// Append adds an entry if the log's last has the sequence after, and else returns [ErrFenced].
	Append(ctx context.Context, log string, after uint64, entry []byte) (sequence uint64, err error)
	// Last returns the last entry, or the sequence 0 if there is none.
	Last(ctx context.Context, log string) (sequence uint64, entry []byte, err error)
	// Read visits the entries that follow after, until it has reached the sequence last.
	Read(ctx context.Context, log string, after, last uint64, visit func(sequence uint64, entry []byte) error) error
	// Trim removes the entries before a sequence.
	Trim(ctx context.Context, log string, before uint64) error
	// Erase removes the whole store.
	Erase(ctx context.Context) error
	// EntryLimit returns the size of the largest entry.
	EntryLimit() int
	// String says where the store is.
	String() string
	Close() error
}
