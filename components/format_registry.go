package components

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/codec/registry"
)

// Registry has the settings of a Confluent schema registry.
type Registry struct {
	URLs     []URL         `yaml:"url" short:"true" required:"true" doc:"The registry, or a list to try in turn."`
	Subject  string        `yaml:"subject" doc:"The subject whose schema gives the columns or is written. For one Kafka topic, the default is TOPIC-value."`
	Version  int           `yaml:"version" min:"1" doc:"The version of the subject, if not the latest."`
	Register bool          `yaml:"register" doc:"Writing: add the job's schema to the subject if it is new. Otherwise nothing is ever registered."`
	Username string        `yaml:"username" doc:"The user or API key to log in as."`
	Password Secret        `yaml:"password" doc:"The user's password."`
	Token    Secret        `yaml:"token" doc:"A bearer token, in place of a user."`
	TLS      *TLS          `yaml:"tls" doc:"Trust and key stores. The registry is always verified."`
	RetryFor time.Duration `yaml:"retry_for" default:"1m" min:"0s" doc:"How long to try a registry that does not answer, before the run fails."`
}

// ForTopic gives a registry the subject that Kafka's clients use for a topic's values, unless the job names another.
func (f *Format) ForTopic(topic string) {
	if f.Registry != nil && f.Registry.Subject == "" {
		f.Registry.Subject = topic + "-value"
	}
}

// framing is what a format needs for messages that start with the id of their schema.
type framing struct {
	language registry.Type
	// own, if set, returns the schema in a file that the job names, or nil. derive, if set, makes one for columns.
	own    func(*Format) (*registry.Schema, error)
	derive func(*arrow.Schema) (string, error)

	columns func(*Format, *registry.Schema) (*arrow.Schema, error)
	// decoder gets as the reader's schema the job's own, or else the subject's, or nil. If selfDescribing, it gets neither.
	decoder        func(f *Format, p *Plan, writer, reader *registry.Schema, h registry.Header, target Target) (Decoder, error)
	selfDescribing bool
	encoder        func(*Format, *Plan, *registry.Schema) (_ Encoder, indexes []int, _ error)
}

// registered is a format's use of a registry.
type registered struct {
	*framing
	format *Format
	// plan is a copy, since a component may change its own.
	plan   Plan
	client *registry.Client
	// file is the job's own schema, or nil.
	file *registry.Schema
	// subject asks the registry once.
	subject func() (*registry.Schema, error)
}

func (f *Format) planRegistry(p *Plan) (r *registered, err error) {
	given := f.Registry
	r = &registered{framing: f.entry().framing, format: f, plan: *p}
	settings := registry.Settings{
		Username: given.Username, Password: string(given.Password), Token: string(given.Token), RetryFor: given.RetryFor,
	}
	for _, url := range given.URLs {
		if !strings.HasPrefix(string(url), "http://") && !strings.HasPrefix(string(url), "https://") {
			return nil, errors.New("the URL of a registry starts with http:// or https://")
		}
		settings.URLs = append(settings.URLs, strings.TrimSuffix(string(url), "/"))
	}
	if !p.Job.Offline {
		settings.TLS, err = given.TLS.Config()
	}
	if err == nil {
		r.client, err = registry.NewClient(settings)
	}
	if err == nil && r.own != nil {
		r.file, err = r.own(f)
	}
	if given.Version > 0 && (r.file != nil || given.Register) {
		return nil, errors.New("registry.version has no effect, since the job has a schema of its own")
	}
	r.subject = sync.OnceValues(func() (*registry.Schema, error) {
		if given.Subject == "" {
			return nil, errNoSubject
		}
		return r.inLanguage(r.client.BySubject(given.Subject, given.Version))
	})
	return r, err
}

var errNoSubject = errors.New("registry.subject is needed, as in registry: {url: ..., subject: orders-value}")

func (r *registered) inLanguage(s *registry.Schema, err error) (*registry.Schema, error) {
	if err == nil && s.Type != r.language {
		return nil, fmt.Errorf("%w: the one with the id %d is %s", errOtherLanguage, s.ID, s.Type)
	}
	return s, err
}

var errOtherLanguage = errors.New("the schema is of another format")

// unchecked reports that the plan can go no further without the registry.
func unchecked(p *Plan) error {
	err := errors.New("the schema comes from the registry, so nothing that depends on it was checked; `jobrun check --connect` does that")
	p.Faults = append(p.Faults, Fault{Key: "format", Err: err, Unchecked: true})
	return errReported
}

// standIn returns the schema with which a job that may contact no server writes messages, and reads them back. Its id is 0.
func (r *registered) standIn(p *Plan, columns *arrow.Schema) (*registry.Schema, error) {
	switch {
	case r.file != nil:
		return r.file, nil
	case r.derive == nil:
		return nil, unchecked(p)
	}
	text, err := r.derive(columns)
	return &registry.Schema{Type: r.language, Text: text}, err
}

func registryReader(f *Format, p *Plan) (formatReader, error) {
	r, err := f.planRegistry(p)
	switch {
	case err != nil:
		return formatReader{}, err
	case r.derive == nil && r.file == nil && f.Registry.Subject == "":
		return formatReader{}, errNoSubject
	case r.derive == nil && r.file == nil && p.Job.Offline:
		return formatReader{}, unchecked(p)
	}
	columns := func() (*arrow.Schema, error) {
		switch {
		case r.file != nil:
			return r.columns(f, r.file)
		case f.Registry.Subject == "":
			return nil, fmt.Errorf("without a schema, %w", errNoSubject)
		case p.Job.Offline:
			return nil, unchecked(p)
		}
		found, err := r.subject()
		if err != nil {
			p.Faults = append(p.Faults, Fault{Key: "format", Err: err, InData: true})
			return nil, errReported
		}
		return r.columns(f, found)
	}
	return formatReader{schema: columns, decoder: r.newDecoder}, nil
}

func (r *registered) newDecoder(target Target) (Decoder, error) {
	plan := func(header registry.Header) (Decoder, error) {
		writer, reader, err := r.schemasFor(header.ID, target)
		if err != nil {
			return nil, err
		}
		decoder, err := r.decoder(r.format, &r.plan, writer, reader, header, target)
		if err != nil && !codec.IsFatal(err) {
			err = fmt.Errorf("the schema with the id %d: %w", header.ID, err)
		}
		return decoder, err
	}
	var err error
	if r.selfDescribing {
		_, err = r.decoder(r.format, &r.plan, nil, nil, registry.Header{}, target)
	}
	return &registry.Decoder{Type: r.language, Target: target, Plan: plan}, err
}

// schemasFor tells the fault of a message, whose id is unknown or of another format, from that of the registry.
func (r *registered) schemasFor(id int, target Target) (writer, reader *registry.Schema, err error) {
	switch {
	case r.selfDescribing:
		return nil, nil, nil
	case r.plan.Job.Offline && id != 0:
		return nil, nil, codec.Fatal{Err: errors.New("format: a message names a schema in the registry, which is not asked in a test")}
	case r.plan.Job.Offline:
		writer, err = r.standIn(new(Plan), target.Schema)
		return writer, writer, err
	}
	writer, err = r.inLanguage(r.client.ByID(id))
	if errors.Is(err, registry.ErrNotFound) || errors.Is(err, errOtherLanguage) {
		return nil, nil, err
	}
	reader = r.file
	if err == nil && reader == nil {
		reader, err = r.subject()
		// Messages may be registered under other subjects, and declared columns can do without a reader's schema.
		if r.derive != nil && r.format.Registry.Version == 0 && (errors.Is(err, errNoSubject) || errors.Is(err, registry.ErrNotFound)) {
			err = nil
		}
	}
	if err != nil {
		return nil, nil, codec.Fatal{Err: fmt.Errorf("format: %w", err)}
	}
	return writer, reader, nil
}

// registryEncoder checks what it can at once, and asks the registry when the first row comes.
func registryEncoder(f *Format, p *Plan) (Encoder, error) {
	r, err := f.planRegistry(p)
	if err != nil {
		return nil, err
	}
	given, own := f.Registry, r.file
	if given.Register && own == nil && r.derive == nil {
		return nil, errors.New("register needs the schema to register; name its file with proto")
	}
	if given.Register || p.Job.Offline {
		own, err = r.standIn(p, p.Input)
	}
	if err == nil && own != nil {
		_, _, err = r.encoder(f, p, own)
	}
	if err == nil && given.Subject == "" && !p.Job.Offline {
		err = errNoSubject
	}
	if err != nil {
		return nil, err
	}
	return registry.NewEncoder(func() (header registry.Header, encoder Encoder, err error) {
		switch {
		case own == nil:
			own, err = r.subject()
		case !r.plan.Job.Offline:
			err = r.client.Find(given.Subject, own, given.Register)
		}
		if errors.Is(err, registry.ErrNotFound) && given.Version == 0 {
			err = fmt.Errorf("%w; register it, or set registry.register: true", err)
		}
		if err != nil {
			return header, nil, err
		}
		header.ID = own.ID
		encoder, header.Indexes, err = r.encoder(f, &r.plan, own)
		return header, encoder, err
	}), nil
}
