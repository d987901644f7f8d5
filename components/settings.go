package components

import (
	"regexp"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Mask stands in for a secret.
const Mask = "***"

// Secret is text that prints masked. Convert it to string to use it.
type Secret string

func (Secret) String() string { return Mask }

// GoString masks the secret under %#v.
func (Secret) GoString() string { return Mask }

// MarshalText masks the secret in JSON and in structured logs.
func (Secret) MarshalText() ([]byte, error) { return []byte(Mask), nil }

// URL is an address that prints with its credentials masked. Convert it to string to use it.
type URL string

// urlSecrets finds what stands before an @, and password parameters. It works on text,
// because an address that does not parse must be masked too.
var urlSecrets = regexp.MustCompile(`(://)(?:[^:]|:[^/]|:/[^/])*(@)|(?i)(password=)[^&\s]*`)

func (u URL) String() string { return urlSecrets.ReplaceAllString(string(u), "$1$3"+Mask+"$2") }

// MarshalText masks the credentials in JSON and in structured logs.
func (u URL) MarshalText() ([]byte, error) { return []byte(u.String()), nil }

// Path is the name of a file or folder. It is absolute by the time Plan is called, unless it is "-" or starts with s3:// or sftp://.
type Path string

// Size is a number of bytes, written with a unit: 64KiB, 10MB, 1GiB.
type Size int64

// JSON is a value written either as a YAML mapping or as JSON text. It holds the text.
type JSON string

// Map is a mapping that keeps the order of its keys.
type Map[T any] []Entry[T]

// Entry is one key of a Map with its value.
type Entry[T any] struct {
	Key   string
	Value T
}

// Link names another component's port as a further input. Its tag says how the rows arrive:
//
//	link:"peer"     like those of `from`, with Batch.Link set to the field's key
//	link:"table"    at a [Receiver], all of them before the first row of `from`
//	link:"control"  at a [Receiver], as they come
type Link struct {
	// Schema has the link's columns and Sources the sources behind it. Both are set before Plan is called.
	Schema  *arrow.Schema
	Sources []string
	// Used may be set by Plan or Prune to the columns that are read.
	Used *schema.Used
	// Reload may be set by Plan to have a table read again at this interval.
	Reload time.Duration
}

// Stop says when a broker input ends. The first condition that is met counts.
type Stop struct {
	Rows  int64         `yaml:"rows" min:"1" doc:"Stop after this many messages."`
	Idle  time.Duration `yaml:"idle" min:"1ms" doc:"Stop when nothing has arrived for this long."`
	After time.Duration `yaml:"after" min:"1ms" doc:"Stop this long after the start."`
	// The executor applies the others. For this one, the source returns io.EOF.
	Drained bool `yaml:"drained" short:"true" doc:"Stop after the messages that were waiting at the start, where the broker can tell."`
}

// GoString masks the credentials under %#v.
func (u URL) GoString() string { return u.String() }
