package nats

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jobrun/jobrun/components"
)

// feedback records which of a job's own outputs an input would read. A job in which
// an input's rows can come back to it makes new messages without end, and is refused.
type feedback struct {
	outputs []*Output // all of the job's

	mu      sync.Mutex // guards writers, which the other inputs read as they open
	writers []*Output
}

// checkLoop refuses the loops that the job file shows.
func (in *Input) checkLoop(p *components.Plan, all []*components.Plan) {
	for _, plan := range all {
		if o, ok := plan.Component.(*Output); ok && len(o.filters) > 0 && in.Connection != nil {
			o.findSources(plan, all)
			in.feedback.outputs = append(in.feedback.outputs, o)
		}
	}
	err := in.addWriters(func(o *Output) bool {
		switch {
		case !in.Connection.sameSubjects(o.Connection) || !o.canPublish(cmp.Or(in.Subject, ">")):
			return false
		case in.Stream == "":
			return true
		case o.Stream != "":
			return o.Stream == in.Stream && o.Connection.Domain == in.Connection.Domain
		}
		// Without a first token of its own, the filter says nothing of what the stream stores.
		return in.Subject != "" && startsFixed(in.Subject)
	})
	if err != nil {
		p.Fault("subject", "%w", err)
	}
}

// checkStreamLoop refuses the loops that only the settings of the stream show.
func (in *Input) checkStreamLoop(ctx context.Context, c *conn, info *jetstream.StreamInfo) error {
	return in.addWriters(func(o *Output) bool {
		// The same stream, reached by another address or login.
		opened := o.target.Load()
		sameStream := opened != nil && o.Stream == in.Stream && opened.streamCreated.Equal(info.Created)
		return (sameStream || in.Connection.sameSubjects(o.Connection)) &&
			c.stores(ctx, info.Config, cmp.Or(in.Subject, ">"), o, 0)
	})
}

// addWriters notes the outputs that reach the input, and returns an error if that closes a loop.
func (in *Input) addWriters(reaches func(*Output) bool) error {
	var writers []*Output
	for _, o := range in.feedback.outputs {
		if len(o.sources) > 0 && reaches(o) {
			writers = append(writers, o)
		}
	}
	in.feedback.mu.Lock()
	in.feedback.writers = writers
	in.feedback.mu.Unlock()
	for _, o := range writers {
		if o.carriesRowsOf(in, map[*Input]bool{}) {
			return fmt.Errorf("this input would read what %s publishes to %q, "+
				"so its own rows would come back to it without end; "+
				"publish to another subject, or give the input a subject that does not match that one", o.name, o.Subject.Text)
		}
	}
	return nil
}

func (o *Output) findSources(p *components.Plan, all []*components.Plan) {
	o.sources = nil
	for _, plan := range all {
		if in, ok := plan.Component.(*Input); ok && slices.Contains(p.Sources, plan.Name) {
			o.sources = append(o.sources, in)
		}
	}
}

// carriesRowsOf reports whether the input's rows reach the output, in the job or by way of its other subjects.
func (o *Output) carriesRowsOf(in *Input, visited map[*Input]bool) bool {
	return slices.ContainsFunc(o.sources, func(source *Input) bool {
		if source == in || visited[source] {
			return source == in
		}
		visited[source] = true
		source.feedback.mu.Lock()
		writers := source.feedback.writers
		source.feedback.mu.Unlock()
		return slices.ContainsFunc(writers, func(writer *Output) bool { return writer.carriesRowsOf(in, visited) })
	})
}

// canPublish reports whether some row could give a subject that the filter matches.
func (o *Output) canPublish(filter string) bool {
	if !server.SubjectsCollide(o.filters[0], filter) {
		return false
	}
	// A token such as done-{{id}} counted as a wildcard above, but its fixed text can rule a match out.
	tokens := strings.Split(filter, ".")
	for i, token := range strings.Split(patternOf(&o.Subject), ".") {
		if i == len(tokens) || tokens[i] == ">" {
			break
		}
		before, _, spans := strings.Cut(token, manyTokens)
		pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(before), oneToken, ".*")
		if !spans {
			pattern += "$"
		}
		if tokens[i] != "*" && !regexp.MustCompile(pattern).MatchString(tokens[i]) {
			return false
		}
		if spans {
			break
		}
	}
	return true
}

// maxSourceDepth ends the search among streams that copy from each other.
const maxSourceDepth = 4

// stores reports whether a stream can come to hold a message of the output under a subject that the filter matches.
func (c *conn) stores(ctx context.Context, config jetstream.StreamConfig, filter string, o *Output, depth int) bool {
	takes := func(filter string) bool {
		return slices.ContainsFunc(config.Subjects, func(subject string) bool {
			return server.SubjectsCollide(subject, filter) && o.canPublish(subject) && o.canPublish(filter)
		})
	}
	if rename := config.SubjectTransform; rename != nil {
		renamed := cmp.Or(rename.Source, ">")
		if takes(renamed) && server.SubjectsCollide(renamedFilter(o.filters[0], renamed, rename.Destination), filter) {
			return true
		}
		if covered(o.filters[0], []string{renamed}) {
			config.Subjects = nil
		}
	}
	if takes(filter) {
		return true
	}
	sources := append(slices.Clone(config.Sources), config.Mirror)
	return depth < maxSourceDepth && slices.ContainsFunc(sources, func(source *jetstream.StreamSource) bool {
		if source == nil || source.External != nil || len(source.SubjectTransforms) > 0 ||
			!o.canPublish(cmp.Or(source.FilterSubject, ">")) {
			return false
		}
		origin, err := c.streamInfo(ctx, source.Name) // which this user may not be allowed to see
		return err == nil && c.stores(ctx, origin.CachedInfo().Config, filter, o, depth+1)
	})
}

var (
	wildcardFunction = regexp.MustCompile(`(?i)\{\{\s*wildcard\s*\(\s*(\d+)\s*\)\s*\}\}`)
	otherFunction    = regexp.MustCompile(`\{\{[^}]*\}\}|\$\d+`)
)

// renamedFilter returns a filter for what a stream's subject transform makes of the subjects that match published.
func renamedFilter(published, source, destination string) string {
	destination = wildcardFunction.ReplaceAllString(destination, "$$$1")
	tokens, values, wildcards := strings.Split(published, "."), map[string]string{}, 0
	for i, token := range strings.Split(source, ".") {
		switch {
		case i >= len(tokens):
		case token == ">":
			values[">"] = strings.Join(tokens[i:], ".")
		case token == "*" && tokens[i] != ">":
			wildcards++
			values[fmt.Sprint("$", wildcards)] = tokens[i]
		}
	}
	renamed := strings.Split(destination, ".")
	for i, token := range renamed {
		renamed[i] = cmp.Or(values[token], otherFunction.ReplaceAllString(token, "*"))
	}
	return strings.Join(renamed, ".")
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
