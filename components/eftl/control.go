package eftl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/schema"
)

// The columns of a control link, as TIBCO's adapter names them, and deleteDurable.
const (
	commandField      = "command"
	urlField          = "url"
	clientIDField     = "clientId"
	keyField          = "authenticationKey"
	usernameField     = "username"
	matcherField      = "matcher"
	durableField      = "durableName"
	durableTypeField  = "durableType"
	durableKeyField   = "durableKey"
	subscriptionField = "subscriptionId"
	deleteField       = "deleteDurable"
)

const (
	suspendCommand = "suspend"
	resumeCommand  = "resume"
	// drainCommand has a capital, so no folded name from a row equals it.
	drainCommand = "Drain"
)

// maxCommands bounds the commands that wait. Receive cannot wait for room,
// since it may hold the executor that the messages in flight need.
const maxCommands = 1 << 16

// command is a row of the control link. A null column is not among its fields.
type command struct {
	name   string
	fields map[string]string
}

func (c command) field(name string) *string {
	if value, given := c.fields[name]; given {
		return &value
	}
	return nil
}

func (in *Input) planControl(p *components.Plan) {
	names := []string{
		commandField, urlField, clientIDField, keyField, usernameField, matcherField,
		durableField, durableTypeField, durableKeyField, subscriptionField, deleteField,
	}
	in.controlColumns = map[string]int{}
	for i, column := range in.Control.Schema.Fields() {
		at := slices.IndexFunc(names, func(name string) bool { return fold(name) == fold(column.Name) })
		if at < 0 {
			continue
		}
		want := schema.String
		if names[at] == deleteField {
			want = schema.Boolean
		}
		if column.Type.ID() != want.ID() && column.Type.ID() != arrow.NULL {
			p.Fault("control", "the control link's column %s must be a %s, not a %s", column.Name, schema.TypeName(want), schema.TypeName(column.Type))
		}
		in.controlColumns[names[at]] = i
	}
	if _, found := in.controlColumns[commandField]; !found {
		p.Fault("control", "the control link needs a string column named command; it has %s", schema.Describe(in.Control.Schema.Fields()))
	}
}

// Receive queues the rows as commands for Read.
func (in *Input) Receive(_ context.Context, batch components.Batch) (err error) {
	commands := make([]command, batch.Len())
	for row := range commands {
		fields := map[string]string{}
		for name, i := range in.controlColumns {
			if column := batch.Record.Column(i); column.DataType().ID() != arrow.NULL && !column.IsNull(row) {
				fields[name] = string(schema.AppendText(nil, column, row))
				if name != keyField {
					fields[name] = strings.TrimSpace(fields[name])
				}
			}
		}
		commands[row] = command{fold(fields[commandField]), fields}
	}
	m := &in.mailbox
	m.update(func() {
		m.commands = append(m.commands, commands...)
		if len(m.commands) > maxCommands {
			err = fmt.Errorf("more than %d commands from the control link are waiting; throttle it", maxCommands)
		}
	})
	return err
}

// Received notes that no more commands will come.
func (in *Input) Received(context.Context) error {
	in.mailbox.update(func() { in.mailbox.controlEnded = true })
	return nil
}

// runCommand carries out the oldest command. A bad or failed one is reported, and the run goes on.
func (in *Input) runCommand(ctx context.Context) {
	c, m := &in.client, &in.mailbox
	m.mu.Lock()
	next := m.commands[0]
	m.commands = m.commands[1:]
	m.mu.Unlock()
	if c.phase == stopping {
		return
	}
	var err error
	switch next.name {
	case "connect":
		err = in.runConnect(ctx, next)
	case "disconnect":
		if !c.wanted {
			err = errors.New("cannot disconnect: the input is not connected")
		}
		in.disconnect("disconnected by a command")
		c.wanted, c.subscriptions, c.lost, c.fault = false, nil, nil, nil
	case "subscribe":
		err = in.runSubscribe(ctx, next)
	case "unsubscribe":
		err = in.runUnsubscribe(ctx, next)
	case suspendCommand:
		in.disconnect("suspended")
		c.phase, c.fault = suspended, nil
	case resumeCommand:
		if c.phase == suspended && c.wanted {
			c.fault = in.connectAll(ctx)
		}
		c.phase = reading
	case drainCommand:
		in.disconnect("the job is stopping")
		c.phase = stopping
	default:
		err = schema.Unknown("command", next.fields[commandField], []string{"Connect", "Disconnect", "Subscribe", "Unsubscribe", "Suspend", "Resume"})
	}
	if err != nil {
		in.report(slog.LevelError, "Control", "", err.Error())
	}
}

// subscriptionOf fills a command's null fields from the settings.
func (in *Input) subscriptionOf(next command) wire.Subscription {
	s := in.subscription()
	s.Matcher, s.Durable = valueOr(next.field(matcherField), s.Matcher), valueOr(next.field(durableField), s.Durable)
	if s.Durable == "" {
		s.Type = ""
	}
	s.Type = durableType(valueOr(next.field(durableTypeField), s.Type))
	if s.Type != wire.LastValue {
		s.Key = ""
	}
	s.Key = valueOr(next.field(durableKeyField), s.Key)
	return s
}

func (in *Input) runConnect(ctx context.Context, next command) error {
	c := &in.client
	switch {
	case c.phase == suspended:
		return errors.New("cannot connect: the input is suspended")
	case c.wanted:
		return errors.New("cannot connect: the input is connected; disconnect first")
	}
	c.overrides = overrides{url: next.field(urlField), clientID: next.field(clientIDField), username: next.field(usernameField), password: next.field(keyField)}
	c.subscriptions = nil
	if err := in.connect(ctx); err != nil {
		// Formatting drops the mark of a passing fault: a command is not retried.
		c.refusal = fmt.Errorf("the last Connect command failed: %s", err.Error())
		in.run.Log.Error("a Connect command failed", "error", err)
		return nil
	}
	c.wanted, c.refusal = true, nil
	named := next.fields[matcherField] != "" || next.fields[durableField] != ""
	blank := next.field(matcherField) != nil || next.field(durableField) != nil
	if named || !blank && subscribes(in.subscription()) {
		return in.add(ctx, in.subscriptionOf(next))
	}
	return nil
}

func (in *Input) runSubscribe(ctx context.Context, next command) error {
	subscription := in.subscriptionOf(next)
	if subscription.Matcher == "" {
		return errors.New("cannot subscribe without a matcher; {} matches every message")
	}
	return in.add(ctx, subscription)
}

// add makes a subscription that a command asks for.
func (in *Input) add(ctx context.Context, asked wire.Subscription) error {
	c := &in.client
	if err := asked.Check(); err != nil {
		return fmt.Errorf("cannot subscribe: %w", err)
	}
	if c.conn == nil {
		in.report(slog.LevelError, "Subscribe", "", "cannot subscribe: the input is not connected")
		return nil
	}
	if err := in.checkOwner(asked, c.overrides); err != nil {
		return fmt.Errorf("cannot subscribe: %w", err)
	}
	if slices.ContainsFunc(c.subscriptions, func(s *wire.Subscription) bool {
		return asked.Redelivers() && s.Durable == asked.Durable && s.Type == asked.Type
	}) {
		return fmt.Errorf("cannot subscribe: the input already reads durable %q; give another durableName, or a blank one", asked.Durable)
	}
	subscription := c.numbered(asked)
	err := in.subscribe(ctx, subscription)
	// If it was the connection that failed, the subscription is made with the others when it is back.
	if err == nil || !c.conn.Alive() {
		c.subscriptions = append(c.subscriptions, subscription)
	} else {
		in.run.Log.Error("a Subscribe command failed", "error", err)
	}
	return nil
}

func (in *Input) runUnsubscribe(ctx context.Context, next command) error {
	c, id := &in.client, next.fields[subscriptionField]
	if id == "" {
		return errors.New("cannot unsubscribe without a subscriptionId")
	}
	ctx, cancel := context.WithTimeout(ctx, in.Connection.ResponseTimeout)
	defer cancel()
	at := slices.IndexFunc(c.subscriptions, func(s *wire.Subscription) bool { return s.ID == id })
	var err error
	switch {
	case c.conn == nil:
		err = errors.New("the input is not connected")
	case at < 0:
		err = errors.New("there is no such subscription")
	default:
		err = c.conn.Unsubscribe(ctx, c.subscriptions[at], next.fields[deleteField] == "true")
	}
	if err != nil {
		in.report(slog.LevelError, "Unsubscribe", id, "cannot unsubscribe: "+err.Error())
		return nil
	}
	c.subscriptions = slices.Delete(c.subscriptions, at, at+1)
	in.report(slog.LevelInfo, "Unsubscribed", id, "unsubscribed")
	return nil
}
