package jms

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

// quietTime is how long a subscription must deliver nothing to count as empty, since no protocol can ask for its size.
const quietTime = 2 * time.Second

// durableTerms are what a durable subscription was made with. If a subscriber gives others, ActiveMQ Classic discards
// the waiting messages, Artemis goes on with the old terms, and RabbitMQ leaves the messages in a queue that nobody reads.
// No broker tells the terms, so the input keeps them in its state folder.
type durableTerms struct {
	Topic    string `json:"topic"`
	Selector string `json:"selector"`
	// Protocol counts where the broker stores the name or the selector differently for each.
	Protocol protocol `json:"protocol,omitempty"`
}

// termsPath names a file for each subscription, since a job may go back to an earlier one.
func (in *Input) termsPath() (string, error) {
	dir, err := in.run.Dir()
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", in.clientID(), in.Durable))
	return filepath.Join(dir, fmt.Sprintf("durable-%x.json", sum[:8])), err
}

// subscribeDurably subscribes unless that would cost the messages that wait under other terms.
func (in *Input) subscribeDurably(ctx context.Context, s *session) error {
	path, err := in.termsPath()
	if err != nil {
		return err
	}
	terms := durableTerms{in.source.String(), in.Selector, in.Connection.protocol}
	former, err := readTerms(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return fmt.Errorf("%s is damaged (%w); if topic and selector are as in the last run, delete it", path, err)
	case former == terms:
		return in.subscribe(ctx, s)
	case former.Protocol != terms.Protocol && (former.Selector != "" || s.conn.Broker() != mq.Classic):
		return fmt.Errorf("the durable subscription %q was made over %v, and the broker would take one over %v for another, "+
			"and lose its messages; run the job as it was until they are read, and then give durable a new name",
			in.Durable, former.Protocol, terms.Protocol)
	case former.Topic == terms.Topic && former.Selector == terms.Selector:
	default:
		if err := in.retire(ctx, s.conn, former); err != nil {
			return err
		}
		// After a crash, subscribing under the former terms would discard what the new subscription has gathered.
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	if err := in.subscribe(ctx, s); err != nil {
		return err
	}
	return writeTerms(path, terms)
}

// retire gives up the subscription that has the former terms, if it is empty.
func (in *Input) retire(ctx context.Context, conn mq.Session, former durableTerms) error {
	ctx, cancel := context.WithTimeout(ctx, in.Connection.ResponseTimeout+quietTime)
	defer cancel()
	waiting := make(chan struct{}, 1)
	source := mq.Source{Destinations: []string{former.Topic}, Selector: former.Selector, Durable: in.Durable, Prefetch: 1}
	subscription, err := conn.Subscribe(ctx, source, func(mq.Incoming) { mq.Signal(waiting) })
	if err != nil {
		return classify(fmt.Errorf("looking for messages that wait in the durable subscription %q: %w", in.Durable, err))
	}
	select {
	case <-time.After(quietTime):
		if err := subscription.Abandon(ctx); err != nil {
			return classify(fmt.Errorf("deleting the empty durable subscription %q, to make it anew with new settings; "+
				"if the user may not, give durable a new name: %w", in.Durable, err))
		}
		return nil
	case <-conn.Done():
		return classify(conn.Err())
	case <-ctx.Done():
		return classify(ctx.Err())
	case <-waiting:
	}
	key, was := "selector", former.Selector
	if former.Topic != in.source.String() {
		key, was = topicKind, former.Topic
	}
	refusal := fmt.Errorf("%s has changed from %q, which would lose the messages that wait in the durable subscription %q; "+
		"run the job as it was until they are read and then change it, "+
		"or give durable a new name, which leaves them where they are", key, was, in.Durable)
	// Waiting for the broker to let go of the client id keeps it free for the next run.
	_ = conn.Disconnect(ctx)
	return refusal
}

func readTerms(path string) (terms durableTerms, err error) {
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &terms)
	}
	return terms, err
}

func writeTerms(path string, terms durableTerms) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(terms), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
