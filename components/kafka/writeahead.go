package kafka

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/components"
)

// A Kafka transaction cannot wait for a crashed job, since the broker aborts it after a while. So records are written to
// a spool, whose end is stored with the sources' positions, and are published only after that. Each transaction also commits
// how far the spool is published, as the metadata of an offset in a group that has the producer's name. After a crash the next
// run goes on from there. That holds whatever the rows would be if they were made again.

// transactionBytes is about the most that one transaction publishes.
const transactionBytes = 4 << 20

// writeAhead is the spool of an output, and its publishing.
type writeAhead struct {
	output   *Output
	producer *producer
	prepared atomic.Bool
	frame    []byte
	// attempted is where the last transaction ended, whether or not it was committed.
	attempted int64

	mu             sync.Mutex // guards the rest, since a stream appends and publishes side by side
	spool          spool
	published, end int64
}

// savedOutput is the first line of the output's value in a checkpoint. A spool in memory follows it.
type savedOutput struct {
	Producer  string `json:"producer"`
	Published int64  `json:"published"`
	End       int64  `json:"end"`
}

func parseSaved(text []byte) (saved savedOutput, frames []byte, err error) {
	line, frames, _ := bytes.Cut(text, []byte("\n"))
	if len(text) > 0 {
		err = json.Unmarshal(line, &saved)
	}
	return saved, frames, err
}

func (o *Output) resetAdvice() string {
	return fmt.Sprintf("restore the state folder, or give those rows up with `jobrun state JOB --reset %s`", o.name)
}

// openWriteAhead publishes what the last run has left, and returns an empty spool.
func openWriteAhead(ctx context.Context, o *Output, run *components.Run) (*writeAhead, error) {
	saved, frames, err := parseSaved(run.Saved)
	if err != nil {
		return nil, fmt.Errorf("the record of rows that wait to be published is damaged (%w); %s", err, o.resetAdvice())
	}
	w := &writeAhead{output: o, published: saved.Published, end: saved.End}
	token := newToken()
	if o.portable {
		w.spool = &memorySpool{start: saved.Published, data: bytes.Clone(frames), limit: o.memory}
	} else {
		dir, err := run.Dir()
		if err != nil {
			return nil, err
		}
		token, err = lastingToken(dir)
		if err != nil {
			return nil, err
		}
		w.spool, err = openFileSpool(dir)
		if err != nil {
			return nil, err
		}
	}
	if saved.Producer == "" {
		saved.Producer = clientName(o.Connection.job, o.name, token)
	}
	w.producer = newProducer(o.Connection, saved.Producer, o)
	err = w.producer.attempt(ctx, func(ctx context.Context) error {
		mark, err := w.fetchMark(ctx)
		w.published, w.end = max(w.published, mark), max(w.end, mark)
		return err
	})
	if err == nil {
		err = w.publishAll(ctx)
	}
	if err != nil {
		w.close(ctx)
		return nil, err
	}
	return w, nil
}

// fetchMark returns how far the broker has the spool. The producer must be ready, so that no transaction is open.
func (w *writeAhead) fetchMark(ctx context.Context) (mark int64, err error) {
	offsets, err := w.output.Connection.stableOffsets(ctx, w.producer.id)
	offsets.Each(func(o kadm.OffsetResponse) {
		position, _ := strconv.ParseInt(o.Metadata, 10, 64) // anything else is not the output's
		mark = max(mark, position)
	})
	return mark, err
}

func (w *writeAhead) append(records []kgo.Record) error {
	if len(records) == 0 {
		return nil
	}
	w.frame = appendFrame(w.frame[:0], records)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.spool.append(w.end, w.frame); err != nil {
		return err
	}
	w.end += int64(len(w.frame))
	return nil
}

func (w *writeAhead) save() ([]byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Without a folder, only the saved value has the producer's name.
	if w.published == w.end && !w.output.portable {
		return nil, nil
	}
	frames, err := w.spool.keep(w.published)
	if err != nil {
		return nil, err
	}
	line, err := json.Marshal(savedOutput{w.producer.id, w.published, w.end})
	if len(frames) > 0 {
		line = append(append(line, '\n'), frames...)
	}
	return line, err
}

func (w *writeAhead) committed(text []byte) error {
	saved, _, err := parseSaved(text)
	if err != nil {
		return err
	}
	// Rows that were confirmed before the run failed are still published, as they would be acknowledged.
	if err := w.publish(context.Background(), saved.End); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.spool.trim(saved.Published)
}

// publishAll must not run beside append.
func (w *writeAhead) publishAll(ctx context.Context) error {
	if err := w.publish(ctx, w.end); err != nil {
		return err
	}
	return w.spool.clear()
}

// publish commits the frames before a position.
func (w *writeAhead) publish(ctx context.Context, end int64) error {
	for w.published < end {
		inDoubt := w.producer.client == nil
		err := w.producer.attempt(ctx, func(ctx context.Context) error {
			if inDoubt {
				return w.resolveDoubt(ctx, end)
			}
			return w.transact(ctx, end)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// resolveDoubt finds out whether the last transaction was committed after all.
func (w *writeAhead) resolveDoubt(ctx context.Context, end int64) error {
	mark, err := w.fetchMark(ctx)
	if err != nil || mark <= w.published {
		return err
	}
	// A former leader may have published some of the same frames.
	if mark != w.attempted && (!w.output.portable || mark > end) {
		return finalf("another process has written as %s; give each copy of the job a state folder of its own", w.producer.id)
	}
	w.advance(mark)
	return nil
}

func (w *writeAhead) advance(published int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.published = published
}

func (w *writeAhead) transact(ctx context.Context, end int64) error {
	var last *kgo.Record
	at := w.published
	for at < min(end, w.published+transactionBytes) {
		w.mu.Lock()
		records, next, err := readFrame(w.spool, at, end)
		w.mu.Unlock()
		if err != nil {
			return finalf("cannot read the rows that wait to be published: %w; %s", err, w.output.resetAdvice())
		}
		if err := w.lookUpTopics(ctx, records); err != nil {
			return err
		}
		if err := w.producer.produce(ctx, records); err != nil {
			return err
		}
		last, at = &records[len(records)-1], next
	}
	if err := w.producer.flush(ctx); err != nil {
		return err
	}
	w.attempted = at
	mark := kadm.Offset{
		Topic: last.Topic, Partition: last.Partition, At: last.Offset + 1, LeaderEpoch: -1, Metadata: strconv.FormatInt(at, 10),
	}
	if err := w.producer.commit(ctx, w.producer.id, noGeneration, []kadm.Offset{mark}); err != nil {
		return err
	}
	w.advance(at)
	return nil
}

// lookUpTopics learns the limits of the records' topics, and gives those names that do not keep the frame in memory.
func (w *writeAhead) lookUpTopics(ctx context.Context, records []kgo.Record) (err error) {
	rules := new(topicRules)
	for i := range records {
		if topic := records[i].Topic; topic != rules.name {
			rules = w.output.topics.known(topic)
			if rules == nil {
				rules, err = w.output.rulesOf(ctx, strings.Clone(topic))
			}
			if err != nil {
				return err
			}
		}
		records[i].Topic = rules.name
	}
	return nil
}

func (w *writeAhead) close(ctx context.Context) {
	w.producer.close(ctx)
	w.spool.close()
}
