package nats

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// refusedOptions are the Java client's settings that cannot apply, with the reason.
var refusedOptions = map[string]string{
	"opentls":                       "servers are always verified; put the server's certificate in tls.truststore",
	"reconnect.buffer.size":         "nothing is buffered while disconnected, and rows wait at their source instead; remove it",
	"cleanupinterval":               javaOnly,
	"callback.connection":           javaOnly,
	"callback.error":                javaOnly,
	"dataport.type":                 javaOnly,
	"outgoingqueue.maxmessages":     javaOnly,
	"outgoingqueue.discardwhenfull": javaOnly,
	"max.control.line":              javaOnly,
	"allow.utf8.subjects":           "subjects may always hold UTF-8; remove it",
}

const javaOnly = "it exists only in the Java client; remove it"

// planOptions applies the options, which are named as the Java client names them.
func (c *Connection) planOptions(p *components.Plan) {
	var retry components.Retry
	var servers components.URL
	setters := map[string]func(value string) error{
		"timeout":               durationOption(&c.ConnectTimeout),
		"reconnect.wait":        durationOption(&retry.FirstDelay),
		"pinginterval":          durationOption(&c.client.PingInterval),
		"name":                  textOption(&c.client.Name),
		"username":              textOption(&c.Username),
		"password":              textOption(&c.Password),
		"token":                 textOption(&c.Token),
		"norandomize":           flagOption(&c.client.NoRandomize),
		"noecho":                flagOption(&c.client.NoEcho),
		"verbose":               flagOption(&c.client.Verbose),
		"pedantic":              flagOption(&c.client.Pedantic),
		"secure":                flagOption(&c.client.Secure),
		"tls.first":             flagOption(&c.client.TLSHandshakeFirst),
		"use.old.request.style": flagOption(&c.client.UseOldRequestStyle),
		"url":                   textOption(&servers),
		"servers":               textOption(&servers),
		"maxpings": func(value string) (err error) {
			c.client.MaxPingsOut, err = countOption(value, 1)
			return err
		},
		"reconnect.max": func(value string) error {
			reconnects, err := countOption(value, -1)
			retry.Attempts = reconnects + 1
			if reconnects < 0 {
				retry.For = -1
			}
			return err
		},
		"inbox.prefix": func(value string) error {
			c.client.InboxPrefix = strings.TrimSuffix(value, ".")
			return checkSubject(c.client.InboxPrefix, false)
		},
	}
	apply := func(key, name, value string) {
		name = strings.TrimPrefix(name, "io.nats.client.")
		if set := setters[name]; set != nil {
			if err := set(value); err != nil {
				p.Fault(key, "%s: %w", name, err)
			}
		} else if reason := refusedOptions[name]; reason != "" {
			p.Fault(key, "%s does not apply: %s", name, reason)
		} else {
			p.Fault(key, "%w", schema.Unknown("option", name, slices.Sorted(maps.Keys(setters))))
		}
	}
	listed, err := splitOptions(string(c.OptionalConfiguration))
	if err != nil {
		p.Fault("optional_configuration", "%w", err)
	}
	for _, option := range listed {
		apply("optional_configuration", option.Key, option.Value)
	}
	for _, option := range c.Options {
		apply("options."+option.Key, option.Key, option.Value)
	}
	if servers != "" {
		c.URLs = append(c.URLs, servers)
	}
	c.client.Secure = c.client.Secure || c.client.TLSHandshakeFirst
	retry.MaxDelay = retry.FirstDelay
	if retry != (components.Retry{}) {
		p.Retry = &retry
	}
}

// splitOptions reads NAME:VALUE, NAME:VALUE. Each may stand in single quotes, and a list of servers keeps its commas.
func splitOptions(text string) (options components.Map[string], _ error) {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.Trim(strings.TrimSpace(item), "'")
		switch name, value, found := strings.Cut(item, ":"); {
		case item == "":
		case strings.HasPrefix(value, "//") && len(options) > 0:
			options[len(options)-1].Value += "," + item
		case !found:
			return nil, errors.New("expected NAME:VALUE pairs with commas between them; a value with a comma goes under options")
		default:
			options = append(options, components.Entry[string]{Key: strings.TrimSpace(name), Value: strings.TrimSpace(value)})
		}
	}
	return options, nil
}

func textOption[T ~string](field *T) func(string) error {
	return func(value string) error {
		*field = T(value)
		return nil
	}
}

func flagOption(field *bool) func(string) error {
	return func(value string) (err error) {
		*field, err = strconv.ParseBool(value)
		if err != nil {
			return errors.New("expected true or false")
		}
		return nil
	}
}

// durationOption reads a bare number as milliseconds, as the Java client does.
func durationOption(field *time.Duration) func(string) error {
	return func(value string) (err error) {
		if _, err := strconv.Atoi(value); err == nil {
			value += "ms"
		}
		*field, err = time.ParseDuration(value)
		if err != nil || *field <= 0 {
			return errors.New("expected a number of milliseconds above zero, or a duration such as 2s")
		}
		return nil
	}
}

func countOption(value string, least int) (int, error) {
	count, err := strconv.Atoi(value)
	if err != nil || count < least {
		return 0, fmt.Errorf("expected a whole number of %d or more", least)
	}
	return count, nil
}
