package jms

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/jobrun/jobrun/components"
)

// server is one broker of a connection.
type server struct {
	address string // host:port
	secure  bool
	user    *url.Userinfo
}

// parseServers reads a URL, or the several inside failover:(a,b).
func parseServers(text components.URL) ([]server, error) {
	list, failover := strings.CutPrefix(strings.TrimSpace(string(text)), "failover:")
	urls := []string{list}
	if failover {
		list = strings.TrimPrefix(list, "//")
		if inner, options, closed := strings.Cut(list, ")"); closed {
			if options != "" && options != "?randomize=false" {
				return nil, errors.New("a failover URL takes no options: its brokers are tried in order, for as long as the job's retry_for")
			}
			list = strings.TrimPrefix(inner, "(")
		}
		urls = strings.Split(list, ",")
	}
	servers := make([]server, len(urls))
	for i, one := range urls {
		var err error
		if servers[i], err = parseServer(strings.TrimSpace(one)); err != nil {
			return nil, err
		}
	}
	return servers, nil
}

// parseServer never quotes the URL, which may hold a password.
func parseServer(text string) (server, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" {
		return server{}, errors.New("this is not a URL such as stomp://localhost:61613; write a password with special characters under password")
	}
	s, port := server{user: u.User}, "61613"
	switch u.Scheme {
	case "stomp", "stomp+nio":
	case "stomp+ssl", "stomp+nio+ssl":
		s.secure, port = true, "61614"
	case "tibjmsnaming":
		return server{}, errors.New("tibjmsnaming:// is TIBCO EMS's own protocol, which only TIBCO's libraries speak, and EMS has no STOMP port; " +
			"use eftl_input and eftl_output with an eFTL channel on the EMS server, or bridge the destination to a broker that has STOMP")
	case "tcp", "ssl", "nio", "nio+ssl":
		return server{}, fmt.Errorf("%s:// is the protocol of a broker's Java client (OpenWire, for ActiveMQ), which jobrun does not speak; "+
			"use the same broker's STOMP port, usually stomp://HOST:61613 or stomp+ssl://HOST:61614; for TIBCO EMS, use an eFTL channel or a bridge", u.Scheme)
	default:
		return server{}, fmt.Errorf("jobrun reaches JMS brokers through STOMP, not %s://; use the broker's STOMP port, as in stomp://HOST:61613", u.Scheme)
	}
	if u.RawQuery != "" || strings.Trim(u.Path, "/") != "" {
		return server{}, errors.New("a STOMP URL ends with its port; see connect_timeout, heart_beat and properties (host names a virtual host) for what stood after it")
	}
	s.address = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	return s, nil
}
