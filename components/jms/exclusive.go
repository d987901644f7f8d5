package jms

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/jobrun/jobrun/components/cluster"
	"github.com/jobrun/jobrun/internal/wire/mq"
)

// Own implements [cluster.Owner]. All copies log in with one client id, so ActiveMQ lets a new owner in
// only when it has taken back the former one's messages. Readers with a selector leave the others to someone else.
func (in *Input) Own(int) {
	in.owned, in.source.Exclusive = in.keeps, in.Exclusive || len(in.Queue) > 0 && in.Selector == ""
}

// Exclude implements [cluster.Excluder].
func (in *Input) Exclude() {
	in.Own(0)
	in.excluding = true
}

// The marks that a first attempt to log in leaves in the state folder.
const (
	admittedMark = "admitted"
	refusedMark  = "refused"
)

// connectAlone keeps a second copy out for good. It must not wait for its turn, nor get
// one by being started again, since the rows that the first holds are in the first's state folder.
func (in *Input) connectAlone(ctx context.Context) (mq.Session, error) {
	dir, err := in.run.Dir()
	if err != nil {
		return nil, err
	}
	marked := func(mark string) bool {
		_, err := os.Stat(filepath.Join(dir, mark))
		return !errors.Is(err, fs.ErrNotExist)
	}
	second := fmt.Errorf("another copy of this job was reading %s, and this one lacks the rows that it holds; "+
		"name a nats or kafka connection as `state_in` to have copies stand by, "+
		"or if the other is gone for good, move its state folder here or run `jobrun state JOB --reset`", in.source)
	if marked(refusedMark) && !marked(admittedMark) {
		return nil, second
	}
	conn, err := in.Connection.connect(ctx, in.clientID())
	switch {
	// In a folder that was admitted before, the broker has yet to notice that the last run has died.
	case mq.ClientIDTaken(err) && !marked(admittedMark):
		return nil, errors.Join(second, os.WriteFile(filepath.Join(dir, refusedMark), nil, 0o600))
	case err != nil:
		return nil, err
	case !conn.Broker().Excludes():
		err = errors.New("this broker cannot keep a second copy of the job out, " +
			"and two would each give partial results; " + cluster.Advice)
	default:
		err = os.WriteFile(filepath.Join(dir, admittedMark), nil, 0o600)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (in *Input) connect(ctx context.Context) (mq.Session, error) {
	if in.excluding {
		return in.connectAlone(ctx)
	}
	return in.Connection.connect(ctx, in.clientID())
}
