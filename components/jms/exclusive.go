package jms

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jobrun/jobrun/internal/wire/stomp"
)

// exclusion keeps other copies of a keyed job out: all log in with one client id, which the broker gives to only one.
// A second copy must not wait for its turn, since the rows that the first holds are in the first's state folder.
type exclusion struct {
	firstTried time.Time
	admitted   bool
}

// Exclude implements [components.Excluder]. Readers with a selector leave the other messages to someone else.
func (in *Input) Exclude() {
	in.exclusion, in.source.Exclusive = new(exclusion), in.Queue != "" && in.Selector == ""
}

func (in *Input) connect(ctx context.Context) (*stomp.Conn, error) {
	e := in.exclusion
	if e == nil || e.admitted {
		return in.Connection.connect(ctx, in.clientID())
	}
	if e.firstTried.IsZero() {
		e.firstTried = time.Now()
	}
	conn, err := in.Connection.connect(ctx, in.clientID())
	switch {
	// The broker takes a moment to notice that the last run has died.
	case stomp.ClientIDTaken(err) && time.Since(e.firstTried) >= in.Connection.ConnectTimeout:
		return nil, fmt.Errorf("another copy of this job is reading %s, and two would each give partial results; "+
			"stop it first, or move the messages into JetStream, where a second copy can stand by", in.source.Destination)
	case err == nil && !conn.Excludes():
		return nil, errors.Join(errors.New("this broker cannot keep a second copy of the job out, and two would each give partial results; "+
			"add `single_copy: true` at the top if only one ever runs"), conn.Close())
	}
	e.admitted = err == nil
	return conn, err
}
