package jobfile

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"gopkg.in/yaml.v3"

	"github.com/jobrun/jobrun/components"
)

// Settings are the keys at the top of a job file.
type Settings struct {
	Name            string          `yaml:"name" doc:"Identifies the job's lock and state. The default comes from the file's name and path. Required once a job stores positions or windows."`
	Executors       int             `yaml:"executors" min:"1" max:"1024" doc:"How many batches are worked on at once. The default is the number of CPUs."`
	Order           Order           `yaml:"order" doc:"Whether rows may overtake each other on the way to a broker."`
	Timezone        string          `yaml:"timezone" default:"UTC" doc:"The zone of times written without one, and of calendar functions, such as Europe/Paris."`
	Timeout         time.Duration   `yaml:"timeout" min:"1ms" doc:"The run fails after this long."`
	RetryFor        *time.Duration  `yaml:"retry_for" min:"0s" unlimited:"true" doc:"How long a passing fault is retried. The default is 1m, but no limit in an endless job once it has started."`
	DrainTimeout    time.Duration   `yaml:"drain_timeout" default:"30s" min:"1ms" doc:"After SIGINT or SIGTERM, how long the rows on their way may take before the run fails."`
	MaxRejects      *MaxRejects     `yaml:"max_rejects" doc:"The run fails above this count of rejects, or this share of the input, such as 5%."`
	Memory          components.Size `yaml:"memory" min:"1KiB" doc:"What all the steps that hold rows may hold together, before they spill to disk. The default is 1GiB, or less in a container: half of what its limit leaves above 128MiB."`
	UnboundedState  bool            `yaml:"unbounded_state" doc:"Allows steps that keep every key of an endless input. The run fails if they outgrow memory."`
	Batch           Batch           `yaml:"batch" doc:"The limits on a batch of messages."`
	CheckpointEvery time.Duration   `yaml:"checkpoint_every" default:"30s" min:"10ms" doc:"How often the journal of a durable stream is folded into a checkpoint."`
	SingleCopy      bool            `yaml:"single_copy" doc:"Promises that only one copy of the job ever runs. Its keyed steps then keep their state in the state folder, and may follow any shared input."`
	StateIn         string          `yaml:"state_in" doc:"Names a kafka connection, or a nats connection with JetStream, where the job keeps its state. Of several copies one then works, and the others stand by. A keyed job on a JetStream durable or in a Kafka group does this by itself."`
	TakeoverAfter   time.Duration   `yaml:"takeover_after" default:"10s" min:"1s" doc:"With state in JetStream: how long a copy of the job may be silent before another takes over."`
	Params          yaml.Node       `yaml:"params" doc:"Parameters with their defaults, which --set overrides. Null means required, a list makes a list parameter, and {expr: ...} computes the default."`
	Schemas         yaml.Node       `yaml:"schemas" doc:"Schemas by name."`
	Connections     yaml.Node       `yaml:"connections" doc:"Connections by name."`
	Include         yaml.Node       `yaml:"include" doc:"Files whose params, schemas and connections the job has too. Its own entries win, and then those of the last file."`
	Components      yaml.Node       `yaml:"components" doc:"The inputs, transforms and outputs by name. A job has these or subjobs."`
	Main            yaml.Node       `yaml:"subjobs" doc:"Subjobs by name, which run in order."`
	OnFailure       yaml.Node       `yaml:"on_failure" doc:"Subjobs that run if one of the others has failed."`
	Finally         yaml.Node       `yaml:"finally" doc:"Subjobs that run last, whatever became of the others."`
}

// Order says which rows may overtake each other.
type Order struct {
	Mode string           `yaml:"mode" short:"true" enum:"preserve,any" default:"preserve" doc:"With any, batches may overtake each other."`
	Key  *components.Expr `yaml:"key" doc:"An expression over the input's columns. Only rows with the same value keep their order."`
}

// Batch bounds the chunks that sources read.
type Batch struct {
	Rows  int             `yaml:"rows" default:"4096" min:"1" max:"1000000" doc:"The most messages in a batch."`
	Bytes components.Size `yaml:"bytes" default:"1MiB" min:"1" max:"64MiB" doc:"The most bytes in a batch of more than one message."`
	Wait  time.Duration   `yaml:"wait" default:"0s" min:"0s" max:"1m" doc:"How long a batch may wait to fill. By default it is whatever has arrived."`
}

// MaxRejects is a count, or a share of the rows read.
type MaxRejects struct {
	Count   int64
	Percent float64
	IsShare bool
}

// UnmarshalText reads "100" or "5%".
func (m *MaxRejects) UnmarshalText(text []byte) (err error) {
	number, isShare := strings.CutSuffix(string(text), "%")
	m.IsShare = isShare
	if isShare {
		m.Percent, err = strconv.ParseFloat(strings.TrimSpace(number), 64)
	} else {
		m.Count, err = strconv.ParseInt(number, 10, 64)
	}
	if inRange := m.Count >= 0 && m.Percent >= 0 && m.Percent <= 100; err != nil || !inRange {
		return errors.New("expected a count such as 100, or a share such as 5%")
	}
	return nil
}

// Typed has the key that every connection and component takes.
type Typed struct {
	Type string `yaml:"type" required:"true" doc:"The kind of component or connection."`
}

// Common has the keys that every component takes as well.
type Common struct {
	Was      string `yaml:"was" doc:"The name that the component had before, so that it keeps its stored state. It may go once the job has run."`
	LogLevel string `yaml:"log_level" enum:"off,error,warn,info,debug,trace" doc:"Replaces --log-level for this component."`
}

// Linked has the key that every component but an input takes as well.
type Linked struct {
	From components.Link `yaml:"from" required:"true" doc:"Where the rows come from: NAME, NAME.PORT, or a list of these with the same columns, in any order."`
}
