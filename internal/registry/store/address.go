package store

import (
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/unbottle/unbottle/internal/retry"
)

const zooKeeperScheme, kafkaScheme = "zk", "kafka"

var (
	defaultPorts  = map[string]string{zooKeeperScheme: "2181", kafkaScheme: "9092"}
	hostPattern   = regexp.MustCompile(`^([\w.-]+|\[[\w:.%-]+\])(?::(\d+))?$`)
	chrootPattern = regexp.MustCompile(`^(/\.*[\w-][\w.-]*)*$`)
)

type address struct {
	scheme string
	hosts  []string // each with its port
	chroot string   // empty, or with a leading slash and no trailing one
}

func (a address) String() string { return a.scheme + "://" + strings.Join(a.hosts, ",") + a.chroot }

// Brokers returns the hosts of a kafka:// address, and nil for any other.
func Brokers(text string) []string {
	if a, err := parseAddress(text); err == nil && a.scheme == kafkaScheme {
		return a.hosts
	}
	return nil
}

// parseAddress never repeats the text in an error: it may hold a password.
func parseAddress(text string) (address, error) {
	refuse := func(problem string) (address, error) {
		return address{}, retry.Permanentf("the registry address %s: write zk://HOST:PORT,...[/CHROOT] or kafka://HOST:PORT,...", problem)
	}
	scheme, rest, _ := strings.Cut(strings.TrimSpace(text), "://")
	hosts, path, _ := strings.Cut(rest, "/")
	a := address{scheme: strings.ToLower(scheme), chroot: strings.TrimRight("/"+path, "/")}
	switch {
	case strings.TrimSpace(text) == "":
		return refuse("is empty")
	case defaultPorts[a.scheme] == "":
		return refuse("does not start with zk:// or kafka://")
	case strings.ContainsAny(rest, "@?"):
		return refuse("cannot hold credentials or options, which have settings of their own")
	case a.scheme == kafkaScheme && a.chroot != "":
		return refuse("has a path, which only ZooKeeper takes")
	case !chrootPattern.MatchString(a.chroot):
		return refuse("has a chroot that is not made of letters, digits, '.', '_' and '-' between single slashes")
	}
	for host := range strings.SplitSeq(hosts, ",") {
		if host = strings.TrimSpace(host); host == "" {
			continue
		}
		parts := hostPattern.FindStringSubmatch(host)
		if parts != nil && parts[2] == "" {
			parts[2] = defaultPorts[a.scheme]
		}
		if parts == nil || !validPort(parts[2]) {
			return refuse("has a malformed host or port in entry " + strconv.Itoa(len(a.hosts)+1))
		}
		a.hosts = append(a.hosts, net.JoinHostPort(strings.Trim(parts[1], "[]"), parts[2]))
	}
	if len(a.hosts) == 0 {
		return refuse("names no host")
	}
	return a, nil
}

func validPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}
