// Package registry speaks to a Confluent schema registry, and frames messages with the ids of their schemas:
// https://docs.confluent.io/platform/current/schema-registry/fundamentals/serdes-develop/index.html#wire-format.
package registry

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/jobrun/jobrun/internal/tlsconf"
)

// Type is the language of a schema.
type Type = sr.SchemaType

// The types.
const (
	Avro     = sr.TypeAvro
	Protobuf = sr.TypeProtobuf
	JSON     = sr.TypeJSON
)

// Schema is one that a registry has, or is to have.
type Schema struct {
	ID   int
	Type Type
	Text string
	// Imports are the schemas that it refers to, however indirectly, each after those that it needs.
	Imports []Import
}

// Import is a schema under the name by which another refers to it.
type Import struct{ Name, Text string }

// ErrNotFound is wrapped when the registry says that it has no such schema, subject or version.
var ErrNotFound = errors.New("the schema registry does not have")

// Settings say how to reach a registry.
type Settings struct {
	URLs                      []string
	Username, Password, Token string
	TLS                       *tls.Config
	// RetryFor is how long a registry that does not answer is tried.
	RetryFor time.Duration
}

// Client is safe for concurrent use.
type Client struct {
	api      *sr.Client
	retryFor time.Duration
}

const requestTimeout = 30 * time.Second

// NewClient contacts nobody. Its requests are so few that it keeps no connection open.
func NewClient(s Settings) (*Client, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: s.TLS, DisableKeepAlives: true}
	options := []sr.ClientOpt{
		sr.URLs(s.URLs...), sr.UserAgent("jobrun"), sr.HTTPClient(&http.Client{Transport: transport, Timeout: requestTimeout}),
	}
	if s.Username != "" {
		options = append(options, sr.BasicAuth(s.Username, s.Password))
	}
	if s.Token != "" {
		options = append(options, sr.BearerToken(s.Token))
	}
	api, err := sr.NewClient(options...)
	return &Client{api, s.RetryFor}, err
}

// ask repeats a request for as long as its fault may pass.
func ask[T any](c *Client, what string, request func(context.Context) (T, error)) (T, error) {
	deadline := time.Now().Add(c.retryFor)
	for delay := 50 * time.Millisecond; ; delay = min(2*delay, 5*time.Second) {
		answer, err := request(context.Background())
		refusal, isRefusal := errors.AsType[*sr.ResponseError](err)
		switch {
		case err == nil:
			return answer, nil
		case isRefusal && slices.Contains([]int{40401, 40402, 40403}, refusal.ErrorCode):
			return answer, fmt.Errorf("%w %s", ErrNotFound, what)
		case isRefusal && !mayPass(refusal.StatusCode):
			return answer, fmt.Errorf("the schema registry refused the request for %s: %.500s (HTTP %d)",
				what, strings.TrimSpace(refusal.Error()), refusal.StatusCode)
		case tlsconf.Refusal(err) != nil:
			return answer, fmt.Errorf("the schema registry: %w", tlsconf.Refusal(err))
		case time.Now().After(deadline):
			return answer, fmt.Errorf("the schema registry did not give %s within %s (registry.retry_for): %.500s",
				what, c.retryFor, err.Error())
		}
		time.Sleep(min(delay, time.Until(deadline)))
	}
}

func mayPass(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests
}

// ByID returns the schema that a message names.
func (c *Client) ByID(id int) (*Schema, error) {
	found, err := ask(c, fmt.Sprint("the schema with the id ", id), func(ctx context.Context) (sr.Schema, error) {
		return c.api.SchemaByID(ctx, id)
	})
	if err != nil {
		return nil, err
	}
	return c.complete(id, found)
}

// BySubject takes 0 for the latest version.
func (c *Client) BySubject(subject string, version int) (*Schema, error) {
	found, err := c.version(subject, version)
	if err != nil {
		return nil, err
	}
	return c.complete(found.ID, found.Schema)
}

func (c *Client) version(subject string, version int) (sr.SubjectSchema, error) {
	what := fmt.Sprintf("version %d of the subject %q", version, subject)
	if version == 0 {
		what, version = fmt.Sprintf("the subject %q", subject), -1
	}
	return ask(c, what, func(ctx context.Context) (sr.SubjectSchema, error) {
		if version > 0 { // a schema that is referred to or pinned still counts once it has been retired
			ctx = sr.WithParams(ctx, sr.ShowDeleted)
		}
		return c.api.SchemaByVersion(ctx, subject, version)
	})
}

// maxImports bounds the schemas that one refers to.
const maxImports = 1000

func (c *Client) complete(id int, found sr.Schema) (*Schema, error) {
	s, seen := &Schema{ID: id, Type: found.Type, Text: found.Schema}, map[sr.SchemaReference]bool{}
	var fetch func([]sr.SchemaReference) error
	fetch = func(references []sr.SchemaReference) error {
		for _, reference := range references {
			if seen[reference] {
				continue
			}
			seen[reference] = true
			if len(seen) > maxImports {
				return fmt.Errorf("it refers to more than the limit of %d others", maxImports)
			}
			imported, err := c.version(reference.Subject, max(reference.Version, 0))
			if err == nil {
				err = fetch(imported.References)
			}
			if err != nil {
				return err
			}
			s.Imports = append(s.Imports, Import{reference.Name, imported.Schema.Schema})
		}
		return nil
	}
	if err := fetch(found.References); err != nil { // not ErrNotFound, since the schema itself is there
		return nil, fmt.Errorf("the schema with the id %d: %s", id, err.Error())
	}
	return s, nil
}

// Find sets the id that a schema has under a subject. With register, it is added if it is new.
func (c *Client) Find(subject string, s *Schema, register bool) (err error) {
	own := sr.Schema{Schema: s.Text, Type: s.Type}
	what := fmt.Sprintf("the job's schema under the subject %q", subject)
	s.ID, err = ask(c, what, func(ctx context.Context) (int, error) {
		found, err := c.api.LookupSchema(ctx, subject, own)
		return found.ID, err
	})
	if register && errors.Is(err, ErrNotFound) {
		s.ID, err = ask(c, "registering "+what, func(ctx context.Context) (int, error) {
			return c.api.RegisterSchema(ctx, subject, own, -1, -1)
		})
	}
	return err
}
