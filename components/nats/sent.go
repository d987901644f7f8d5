package nats

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/zeebo/xxh3"

	"github.com/jobrun/jobrun/components"
)

// A stream forgets message ids after its duplicate window, and a failed run is often repeated later than that.
// The ids are still in the stored messages, so the next run reads them back and leaves those rows out itself.

const (
	// maxSentIDs bounds the ids that are read back to 64 MB.
	maxSentIDs = 4_000_000
	// streamingTail is well over the number of messages that an output behind a stream has sent and may get again.
	streamingTail = 200_000
)

// sentMark is kept in the output's folder. It says where in the stream the messages begin that a later run may send again.
type sentMark struct {
	Epoch         string    `json:"epoch"`
	StreamCreated time.Time `json:"stream_created"`
	After         uint64    `json:"after"`
}

// sentBefore has what the unfinished runs of an epoch have stored.
type sentBefore struct {
	ids  []xxh3.Uint128 // hashed and sorted
	path string

	mu   sync.Mutex // guards mark and its file
	mark sentMark
}

func byHash(a, b xxh3.Uint128) int { return cmp.Or(cmp.Compare(a.Hi, b.Hi), cmp.Compare(a.Lo, b.Lo)) }

func (s *sentBefore) has(id string) bool {
	_, found := slices.BinarySearchFunc(s.ids, xxh3.HashString128(id), byHash)
	return found
}

// findSent reads back the ids of an epoch that an earlier run began, or else marks where this one begins.
func (o *Output) findSent(
	ctx context.Context, run *components.Run, c *conn, stream jetstream.Stream, epoch string,
) (*sentBefore, error) {
	dir, err := run.Dir()
	if err != nil {
		return nil, err
	}
	info, s := stream.CachedInfo(), &sentBefore{path: filepath.Join(dir, "sent.json")}
	text, _ := os.ReadFile(s.path) // without it, the duplicate window is all there is
	if json.Unmarshal(text, &s.mark) != nil || s.mark.Epoch != epoch || !s.mark.StreamCreated.Equal(info.Created) {
		s.mark = sentMark{epoch, info.Created, info.State.LastSeq}
		return s, s.writeMark()
	}
	err = s.readIDs(ctx, c, stream, o.filters[0])
	if err != nil && !components.IsPassing(err) { // this user may not be allowed to read
		run.Log.Warn("cannot read back what the unfinished run stored, so only the duplicate window drops repeats", "error", err)
		err = nil
	}
	slices.SortFunc(s.ids, byHash)
	return s, err
}

func (s *sentBefore) readIDs(ctx context.Context, c *conn, stream jetstream.Stream, filter string) error {
	info := stream.CachedInfo()
	config := jetstream.ConsumerConfig{HeadersOnly: true}
	if info.Config.SubjectTransform == nil && covered(filter, info.Config.Subjects) {
		config.FilterSubject = filter
	}
	errFull := errors.New("there are too many messages to remember")
	return c.scan(ctx, stream, config, s.mark.After, info.State.LastSeq, func(_ uint64, m jetstream.Msg) error {
		if len(s.ids) == maxSentIDs {
			return errFull
		}
		if id := m.Headers().Get(jetstream.MsgIDHeader); id != "" {
			s.ids = append(s.ids, xxh3.HashString128(id))
		}
		return nil
	})
}

// follow keeps the mark of an output behind a stream near the given sequence, so that a restart reads back little.
func (s *sentBefore) follow(sequence uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if minus(sequence, s.mark.After) < streamingTail*3/2 {
		return nil
	}
	s.mark.After = sequence - streamingTail
	return s.writeMark()
}

func (s *sentBefore) writeMark() error {
	text, err := json.Marshal(s.mark)
	if err != nil {
		return err
	}
	return os.WriteFile(s.path, text, 0o600)
}
