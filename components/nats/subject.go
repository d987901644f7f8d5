package nats

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/jobrun/jobrun/components"
)

// maxSubject leaves room for a reply subject in the server's line of 4,096 bytes. A longer line ends the connection.
const maxSubject, maxSubjects = 3800, 4000

// checkSubject refuses what the server would drop in silence or take for something else.
func checkSubject(subject string, wildcards bool) error {
	if len(subject) > maxSubject {
		return fmt.Errorf("a subject of %d bytes is over the limit of %d", len(subject), maxSubject)
	}
	start := 0
	for i := 0; i <= len(subject); i++ {
		if i < len(subject) && subject[i] != '.' {
			if subject[i] <= ' ' || subject[i] == 0x7f {
				return fmt.Errorf("subject %q holds a space or a control character", subject)
			}
			continue
		}
		switch token := subject[start:i]; {
		case token == "":
			return fmt.Errorf("subject %q has an empty token", subject)
		case !wildcards && (token == "*" || token == ">"):
			return fmt.Errorf("subject %q has a wildcard, which is only for subscribing to core NATS and JetStream", subject)
		case token == ">" && i < len(subject):
			return fmt.Errorf("subject %q has > before its last token", subject)
		}
		start = i + 1
	}
	return nil
}

// checkSubject adds the rules of NATS Streaming, if this is a connection to it.
func (c *Connection) checkSubject(subject string, wildcards bool) error {
	if c.streaming() && strings.ContainsAny(subject, "/*>") {
		return fmt.Errorf("subject %q has a slash or a wildcard, which NATS Streaming does not allow", subject)
	}
	return checkSubject(subject, wildcards)
}

// checkToken keeps a row's value from adding tokens to a subject.
func checkToken(value []byte, spansTokens bool) error {
	if !spansTokens && slices.Contains(value, '.') {
		return fmt.Errorf("the value %.100q has a dot, so it is not one token; write {{tokens(...)}} to allow that", value)
	}
	return nil
}

// startsFixed reports whether all the subjects that a filter matches have the same first token.
func startsFixed(filter string) bool {
	return !strings.HasPrefix(filter, "*") && !strings.HasPrefix(filter, ">")
}

// filterOf returns the narrowest filter that matches every subject a template can give.
func filterOf(subject *components.Template) string {
	const oneToken, manyTokens = "\x00", "\x01"
	pattern := subject.Pattern(func(spansTokens bool) string {
		if spansTokens {
			return manyTokens
		}
		return oneToken
	})
	tokens := strings.Split(pattern, ".")
	for i, token := range tokens {
		if strings.Contains(token, manyTokens) {
			return strings.Join(append(tokens[:i], ">"), ".")
		}
		if strings.Contains(token, oneToken) {
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}

// covered reports whether one of the filters matches all that subject does.
func covered(subject string, filters []string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return server.SubjectMatchesFilter(subject, filter) })
}

// overlaps reports whether one of the filters matches anything that subject does.
func overlaps(subject string, filters []string) bool {
	return slices.ContainsFunc(filters, func(filter string) bool { return server.SubjectsCollide(subject, filter) })
}

// checkName checks the name of a JetStream stream or consumer.
func checkName(name string) error {
	if strings.ContainsAny(name, ".*>/\\ \t\r\n") {
		return errors.New("JetStream allows no dot, space, slash, * or > in a name")
	}
	return nil
}

// forbid reports each of the keys that the job file gives.
func forbid(p *components.Plan, reason string, keys ...string) {
	for _, key := range keys {
		if p.Given(key) {
			p.Fault(key, "%s %s", key, reason)
		}
	}
}
