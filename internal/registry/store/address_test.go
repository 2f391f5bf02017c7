package store

import (
	"strings"
	"testing"

	"github.com/unbottle/unbottle/internal/retry"
)

func TestAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"zk://a":                         "zk://a:2181",
		" ZK://a:1 , b:2,, /prod/cdc/ ":  "zk://a:1,b:2/prod/cdc",
		"zk://[::1],[::1]:7/":            "zk://[::1]:2181,[::1]:7",
		"kafka://k_1.example, k2:19092,": "kafka://k_1.example:9092,k2:19092",
	} {
		if got, err := parseAddress(text); err != nil || got.String() != want {
			t.Errorf("%q: got %s, %v, want %s", text, got, err, want)
		}
	}
}

func TestBadSettingsAreRefusedWithoutEchoingSecrets(t *testing.T) {
	configs := []Config{
		{Address: "zk://a", Password: "hunter2"},
		{Address: "zk://a", Username: "me:hunter2", Password: "x"},
		{Address: "zk://a", Username: "me"},
	}
	for _, address := range []string{
		"", "a:2181", "zk", "zk://", "zk://,", "zk://a:0", "zk://a:65536", "zk://a b", "zk://a/../b", "zk://a//b", "kafka://a/b",
		"zk://me:hunter2@a", "zk://me:hunter2", "zk://me:1/hunter2@a", "kafka://a?password=hunter2", "postgres://me:hunter2@a/db",
	} {
		configs = append(configs, Config{Address: address})
	}
	for _, cfg := range configs {
		if _, err := New(cfg); err == nil || retry.Transient(err) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: got %v", cfg, err)
		}
	}
}
