package jms

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/internal/wire/stomp"
	"github.com/jobrun/jobrun/schema"
)

// The kinds of destination, which are also the keys that name one.
const (
	queueKind = "queue"
	topicKind = "topic"
)

// chooseKind returns the key that is given, or "" after a fault.
func chooseKind(p *components.Plan, queue, topic bool) string {
	switch {
	case queue && topic:
		p.Fault(topicKind, "give queue or topic, not both")
	case queue:
		return queueKind
	case topic:
		return topicKind
	default:
		p.Fault("", "queue or topic is required")
	}
	return ""
}

// path returns the destination for a name in a job file, where one that starts with a slash is a destination already.
func (d directory) path(kind, name string) string {
	if strings.HasPrefix(name, "/") {
		return name
	}
	return "/" + kind + "/" + d.physical(kind, name)
}

// checkName refuses what a broker would read as several destinations, or as another one.
func checkName(name []byte) error {
	if i := bytes.IndexAny(name, ",*>#?"); i >= 0 {
		return fmt.Errorf("destination %s has %q, which brokers read as a list, a wildcard or options", schema.Quote(name), name[i])
	}
	if len(name) == 0 || len(bytes.TrimSpace(name)) < len(name) || name[len(name)-1] == '/' {
		return fmt.Errorf("destination %s is empty, or starts or ends with a space", schema.Quote(name))
	}
	return checkLine(name)
}

// checkNamePart keeps a row's value within the part of a name that the template gives it.
func checkNamePart(value []byte, tokens bool) error {
	if !tokens && bytes.ContainsAny(value, "./") {
		return fmt.Errorf("%s has a dot or slash, so it is not one part of a name; write {{tokens(...)}} to allow that",
			schema.Quote(value))
	}
	if bytes.Contains(value, []byte("::")) {
		return fmt.Errorf("%s has two colons, with which Artemis names one queue of an address", schema.Quote(value))
	}
	return checkName(value)
}

// destination is a template that names a queue or topic.
type destination struct {
	template   *components.Template
	kind       string
	connection *Connection
	// anyKind lets a row choose between a queue and a topic, as it may for a reply address.
	anyKind bool
}

func (d *destination) plan(p *components.Plan, key string) {
	if !d.template.Compile(p) {
		return
	}
	pattern := d.template.Pattern(func(bool) string { return "x" })
	path := []byte(d.connection.directory.path(d.kind, pattern))
	if err := cmp.Or(checkName(path), d.connection.protocol.checkPath(path)); err != nil {
		p.Fault(key, "%w", err)
	}
}

// fill returns the destination of each row, and in ascending order the rows that have none.
func (d *destination) fill(record arrow.Record) (schema.Texts, []schema.RowError) {
	names, failed := d.template.Fill(record, nil, checkNamePart)
	rows := int(record.NumRows())
	paths := schema.Texts{Offsets: make([]int32, 1, rows+1), Data: make([]byte, 0, len(names.Data)+rows*len("/queue/"))}
	var faults []schema.RowError
	for row := range rows {
		var err error
		if len(failed) > 0 && failed[0].Row == row {
			err, failed = failed[0].Err, failed[1:]
		} else {
			paths.Data, err = d.appendPath(paths.Data, names.At(row))
		}
		if err != nil {
			faults = append(faults, schema.RowError{Row: row, Err: err})
		}
		paths.Offsets = append(paths.Offsets, int32(len(paths.Data)))
	}
	return paths, faults
}

func (d *destination) appendPath(dst, name []byte) ([]byte, error) {
	start := len(dst)
	switch {
	case name[0] == '/':
		if d.template.Text[0] != '/' && !d.mayChoose(name) {
			return dst, errors.New("destination " + schema.Quote(name) + " is not a " + d.kind)
		}
		dst = append(dst, name...)
	case d.connection.directory != nil:
		dst = append(dst, d.connection.directory.path(d.kind, string(name))...)
	default:
		dst = append(append(append(append(dst, '/'), d.kind...), '/'), name...)
	}
	if err := cmp.Or(checkLine(dst[start:]), d.connection.protocol.checkPath(dst[start:])); err != nil {
		return dst[:start], err
	}
	return dst, nil
}

// mayChoose lets a row hold a reply address as it was received, but not choose another kind of lasting destination.
func (d *destination) mayChoose(path []byte) bool {
	starts := func(prefix string) bool { return bytes.HasPrefix(path, []byte(prefix)) }
	return starts(mq.QueuePath) && (d.anyKind || d.kind == queueKind) ||
		starts(mq.TopicPath) && (d.anyKind || d.kind == topicKind) ||
		starts(mq.TempQueuePath) || starts(mq.TempTopicPath) || starts(stomp.ReplyQueue)
}
