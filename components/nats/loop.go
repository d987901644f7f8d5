package nats

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/loop"
)

var _ loop.Sender = (*Output)(nil)

// checkLoop returns an error if each of the output's messages must come back to it.
func (o *Output) checkLoop(p *components.Plan, all []*components.Plan) error {
	if in := loop.Entry(p, all); in != nil {
		return fmt.Errorf("%s reads what %s publishes to %q, so each message would go round for ever; "+
			"publish to another subject, or give the input a subject that does not match that one", in.Name, o.name, o.Subject.Text)
	}
	return nil
}

// Reaches implements [loop.Sender].
func (o *Output) Reaches(_, source *components.Plan) bool {
	in, ok := source.Component.(*Input)
	if !ok || len(o.filters) == 0 || in.Connection == nil {
		return false
	}
	if writers := in.writers.Load(); writers != nil {
		return slices.Contains(*writers, o)
	}
	return in.Connection.sameSubjects(o.Connection) && loop.Always(&o.Subject, func(subject string) bool { return in.receives(o, subject) })
}

// receives reports whether the job file shows that the input gets what an output on the same server publishes to a subject.
func (in *Input) receives(o *Output, subject string) bool {
	switch {
	case !in.selects(subject):
		return false
	case in.Stream == "":
		return true
	case o.Stream != "":
		return o.Stream == in.Stream && o.Connection.Domain == in.Connection.Domain
	}
	// Without a first token of its own, a filter says nothing of what the stream stores.
	return slices.ContainsFunc(in.Subjects, func(filter string) bool { return startsFixed(filter) && covered(subject, []string{filter}) })
}

func (in *Input) selects(subject string) bool {
	return len(in.Subjects) == 0 || covered(subject, in.Subjects)
}

// checkStreamLoop refuses the loops that only the settings of the stream show.
func (in *Input) checkStreamLoop(ctx context.Context, c *conn, info *jetstream.StreamInfo) error {
	var writers []*Output
	stores := func(subject string) bool {
		return slices.ContainsFunc(c.storedAs(ctx, info.Config, subject, 0), in.selects)
	}
	for _, o := range loop.All[*Output](in.job) {
		// The same stream, reached by another address or login.
		opened := o.target.Load()
		sameStream := opened != nil && o.Stream == in.Stream && opened.streamCreated.Equal(info.Created)
		if (sameStream || in.Connection.sameSubjects(o.Connection)) && loop.Always(&o.Subject, stores) {
			writers = append(writers, o)
		}
	}
	in.writers.Store(&writers)
	for p, o := range loop.All[*Output](in.job) {
		if err := o.checkLoop(p, in.job); err != nil {
			return err
		}
	}
	return nil
}

// maxSourceDepth ends the search among streams that copy from each other.
const maxSourceDepth = 4

// storedAs returns the subjects under which a stream comes to hold a message that is published to a subject.
func (c *conn) storedAs(ctx context.Context, config jetstream.StreamConfig, subject string, depth int) (stored []string) {
	if covered(subject, config.Subjects) {
		stored = append(stored, renamed(subject, config.SubjectTransform))
	}
	for _, source := range append(slices.Clone(config.Sources), config.Mirror) {
		if depth == maxSourceDepth || source == nil || source.External != nil || len(source.SubjectTransforms) > 0 {
			continue
		}
		origin, err := c.streamInfo(ctx, source.Name)
		if err != nil { // this user may not be allowed to see it
			continue
		}
		for _, copied := range c.storedAs(ctx, origin.CachedInfo().Config, subject, depth+1) {
			if covered(copied, []string{cmp.Or(source.FilterSubject, ">")}) {
				stored = append(stored, copied)
			}
		}
	}
	return stored
}

func renamed(subject string, config *jetstream.SubjectTransformConfig) string {
	if config == nil {
		return subject
	}
	transform, err := server.NewSubjectTransform(config.Source, config.Destination)
	if err != nil || transform == nil {
		return subject
	}
	matched, _ := transform.Match(subject) // it is empty if the transform does not apply
	return cmp.Or(matched, subject)
}

// sameSubjects reports whether what is published on one connection is known to be received on the other.
// Different users may be in different accounts, each of which has subjects of its own.
func (c *Connection) sameSubjects(other *Connection) bool {
	if c.ClusterID != other.ClusterID || c.Embedded() || other.Embedded() {
		return c.Embedded() && other.Embedded()
	}
	ours, _ := c.addresses() // Plan has reported any fault
	theirs, _ := other.addresses()
	return slices.ContainsFunc(ours, func(a *url.URL) bool {
		return slices.ContainsFunc(theirs, func(b *url.URL) bool { return c.userAt(a) == other.userAt(b) })
	})
}

// userAt names a server and the user who logs in there.
func (c *Connection) userAt(address *url.URL) [3]string {
	host := strings.ToLower(address.Hostname())
	if host == "localhost" {
		host = "127.0.0.1"
	}
	user := cmp.Or(address.User.Username(), c.Username, string(c.Token), string(c.Credentials), string(c.NKey))
	if user == "" && c.TLS != nil {
		user = string(c.TLS.Keystore)
	}
	return [3]string{host, cmp.Or(address.Port(), "4222"), user}
}
