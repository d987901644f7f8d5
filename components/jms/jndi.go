package jms

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/magiconair/properties"

	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/schema"
)

// The keys under which JNDI and ActiveMQ take a login.
var (
	userKeys     = []string{"java.naming.security.principal", "userName", "username"}
	passwordKeys = []string{"java.naming.security.credentials", "password"}
)

// directory is a jndi.properties file: all of JNDI that exists outside a JVM.
type directory map[string]string

func readDirectory(path components.Path) (directory, error) {
	data, err := os.ReadFile(string(path))
	if err != nil {
		return nil, err
	}
	loaded, err := (&properties.Loader{Encoding: properties.ISO_8859_1, DisableExpansion: true}).LoadBytes(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return loaded.Map(), nil
}

// factory is where a connection factory leads, and as whom.
type factory struct{ url, username, password, clientID string }

// factory looks up a connection factory. Without a name it takes the first.
func (d directory) factory(name string) (factory, error) {
	names := d.factoryNames()
	name = cmp.Or(name, names[0])
	if !slices.Contains(names, name) {
		return factory{}, schema.Unknown("connection factory", name, names)
	}
	own := "connection." + name + "."
	return factory{
		url:      d.first(own+"brokerURL", "connectionFactory."+name, "brokerURL", "java.naming.provider.url"),
		username: cmp.Or(d[own+"userName"], d.first(userKeys...)),
		password: cmp.Or(d[own+"password"], d.first(passwordKeys...)),
		clientID: d.first(own+"clientID", "clientID"),
	}, nil
}

// factoryNames lists the factories as ActiveMQ or Artemis declares them, or else those that ActiveMQ has by default.
func (d directory) factoryNames() []string {
	var artemis []string
	for key := range d {
		if name, ok := strings.CutPrefix(key, "connectionFactory."); ok {
			artemis = append(artemis, name)
		}
	}
	slices.Sort(artemis)
	names := append(strings.Fields(strings.ReplaceAll(d["connectionFactoryNames"], ",", " ")), artemis...)
	if len(names) == 0 {
		return []string{"ConnectionFactory", "XAConnectionFactory", "QueueConnectionFactory", "TopicConnectionFactory"}
	}
	return names
}

func (d directory) first(keys ...string) string {
	for _, key := range keys {
		if value := strings.TrimSpace(d[key]); value != "" {
			return value
		}
	}
	return ""
}

// physical returns the broker's name for a queue or topic, which is the name itself unless the directory has another.
func (d directory) physical(kind, name string) string {
	if d == nil {
		return name
	}
	dynamic := "dynamicQueues/"
	if kind == topicKind {
		dynamic = "dynamicTopics/"
	}
	return cmp.Or(d.first(kind+"."+name), strings.TrimPrefix(name, dynamic))
}
