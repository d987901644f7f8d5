package eftl

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/internal/loop"
	"github.com/jobrun/jobrun/internal/state"
	wire "github.com/jobrun/jobrun/internal/wire/eftl"
	"github.com/jobrun/jobrun/schema"
)

// Input subscribes to an eFTL channel.
type Input struct {
	Connection *Connection `yaml:"connection" required:"true" doc:"The eFTL channel."`
	components.Input
	Matcher          components.JSON  `yaml:"matcher" doc:"The fields that a message must have: a string or whole number to equal, true for present, false for absent. Left out, every message matches."`
	Durable          string           `yaml:"durable" doc:"The durable in which the server keeps messages until they are acknowledged. Without one, messages are missed while the job is not connected."`
	DurableType      string           `yaml:"durable_type" enum:"standard,none,shared,last_value,last-value" default:"standard" doc:"A standard durable belongs to the client id, a shared one divides its messages among its subscribers, and a last_value one keeps only the latest. TIBCO's spellings none and last-value mean the first and the last."`
	DurableKey       string           `yaml:"durable_key" doc:"The field whose latest message a last_value durable keeps. The matcher must give it one string value."`
	ConnectOnStartup bool             `yaml:"connect_on_startup" default:"true" doc:"If false, the input waits for a Connect command from its control link."`
	Control          *components.Link `yaml:"control" link:"control" doc:"A link whose rows are commands: Connect, Disconnect, Subscribe, Unsubscribe, Suspend, Resume."`
	MaxPendingAcks   int              `yaml:"max_pending_acks" default:"16384" min:"1" doc:"How many messages the server is asked to send ahead of their acknowledgements. It may grant fewer."`
	Stop             *components.Stop `yaml:"stop" doc:"When to end. Left out, the input runs until signalled."`

	// previewing keeps a subscriber name from standing for a durable.
	previewing bool

	// Set by Plan.
	rows           rowMaker
	controlColumns map[string]int
	defaultID      string // the client id, if the connection has none
	job, name      string
	owned          bool // all copies of the job log in alike
	durable        bool // some subscription may have its messages kept
	explicit       bool // only confirmed messages count as handled
	run            *components.Run

	mailbox mailbox
	client  client
}

// Plan implements components.Component.
func (in *Input) Plan(p *components.Plan) { in.plan(p, nil) }

// plan takes the fields of a built-in format, if the columns are not the user's.
func (in *Input) plan(p *components.Plan, builtIn *arrow.Schema) {
	if in.Stop != nil && in.Stop.Drained {
		p.Fault("stop", "an eFTL server does not tell how many messages are waiting; use stop: {idle: 5s}")
	}
	in.rows.plan(p, &in.Input, builtIn)
	p.Port(components.StatusPort, components.StatusSchema, components.UnreadIsFine)

	subscription := in.subscription()
	if err := wire.CheckMatcher(subscription.Matcher); err != nil {
		p.Fault("matcher", "%w", err)
	} else if err := subscription.Check(); err != nil && (in.Control == nil || in.Durable != "") {
		p.Fault("durable_type", "%w", err)
	} else if err := in.checkOwner(subscription, overrides{}); err != nil && in.ConnectOnStartup {
		p.Fault("durable", "%w", err)
	}
	if in.Control != nil {
		in.planControl(p)
	} else if !in.ConnectOnStartup {
		p.Fault("connect_on_startup", "without a control link to say Connect, this input would never read anything")
	}

	_, commandsNameDurables := in.controlColumns[durableField]
	in.durable = subscription.Redelivers() || commandsNameDurables
	in.job, in.name = p.Job.Name, p.Name
	in.mailbox.init(in.MaxPendingAcks)
	in.client.wanted, in.client.idSuffix = in.ConnectOnStartup, in.Connection.uniqueSuffix()
	if in.Control == nil || subscribes(subscription) {
		in.client.subscriptions = []*wire.Subscription{in.client.numbered(subscription)}
	}
}

// Own implements [cluster.Owner]. All copies log in with one client id, so that the server
// throws out a former owner and delivers its unacknowledged messages to the new one.
func (in *Input) Own(int) { in.owned = true }

// UseFirstNames comes between Own and Open. A renamed input keeps its client id, and so the durables that belong to that.
func (in *Input) UseFirstNames(first state.FirstNames) {
	if !in.owned || !in.durable {
		return
	}
	jobWideID := "jobrun-" + in.job + "-" + first.Of(in.name)
	in.defaultID = cmp.Or(in.defaultID, jobWideID)
	if in.Connection.UniqueID { // other inputs and jobs have the same id before the suffix
		in.client.idSuffix = "-" + jobWideID
	}
}

// subscription returns the one that the settings describe.
func (in *Input) subscription() wire.Subscription {
	return wire.Subscription{Matcher: strings.TrimSpace(string(in.Matcher)), Durable: in.Durable, Type: durableType(in.DurableType), Key: in.DurableKey}
}

// durableType returns the protocol's word for any spelling of a kind of durable.
func durableType(name string) string {
	switch fold(name) {
	case "", "none", "standard":
		return ""
	case "shared":
		return wire.Shared
	case "lastvalue":
		return wire.LastValue
	}
	return name
}

// fold drops letter case and the marks between words.
func fold(name string) string {
	return strings.NewReplacer("_", "", "-", "", " ", "").Replace(strings.ToLower(name))
}

func subscribes(s wire.Subscription) bool { return s.Matcher != "" || s.Durable != "" }

// clientIDs returns the ids under which the input logs in, without any random part. A bad URL gives none.
func (in *Input) clientIDs(o overrides) []string {
	o.defaultID, o.idSuffix = in.defaultID, ""
	logins, _ := in.Connection.logins(o)
	ids := make([]string, len(logins))
	for i, login := range logins {
		ids[i] = login.ClientID
	}
	return ids
}

// checkOwner refuses a standard durable that the next run could not find again.
func (in *Input) checkOwner(s wire.Subscription, o overrides) error {
	if s.Durable == "" || s.Type != "" {
		return nil
	}
	if ids := in.clientIDs(o); in.Connection.UniqueID || slices.Contains(ids, "") || len(slices.Compact(ids)) > 1 {
		return errors.New("a standard durable belongs to a client id, and a random or changing one would strand its messages; " +
			"give the connection one client_id without unique_id, or use durable_type: shared")
	}
	return nil
}

// subscriber is either kind of input.
type subscriber interface{ input() *Input }

func (in *Input) input() *Input { return in }

// CrossCheck refuses two inputs with one client id, which would displace each other.
func (in *Input) CrossCheck(p *components.Plan, all []*components.Plan) {
	for earlier, found := range loop.All[subscriber](all) {
		other := found.input()
		if other == in {
			return
		}
		if other.Connection == nil || !slices.Equal(in.Connection.URLs, other.Connection.URLs) ||
			in.Connection.UniqueID || other.Connection.UniqueID || !in.ConnectOnStartup || !other.ConnectOnStartup {
			continue
		}
		if ids := in.clientIDs(overrides{}); len(ids) > 0 && ids[0] != "" && slices.Equal(ids, other.clientIDs(overrides{})) {
			p.Fault("connection", "%s logs in with the same client id, and the server allows one connection for each; give this input a connection with another client_id", earlier.Name)
			return
		}
	}
}

// Prune implements components.Pruner.
func (in *Input) Prune(used func(port string) *schema.Used) *schema.Used {
	in.rows.prune(used(components.MainPort))
	return nil
}
