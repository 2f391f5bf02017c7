package main

import (
	"fmt"
	"strings"
	"testing"
)

func TestRatiosCompareMediansThatWereMeasured(t *testing.T) {
	w, r := workload{name: "w"}, &result{}
	for _, value := range []float64{90, 1, 2} {
		r.add(w.figure("ours"), sample{seconds: value})
	}
	for _, value := range []float64{5, 3} {
		r.add(w.figure("peer"), sample{seconds: value})
	}
	r.compare([]ratio{
		w.ratio("a", seconds, "ours", "peer"),
		w.rate("b", "ours", "peer"),
		w.ratio("c", seconds, "skipped", "peer"),
		w.ratio("d", seconds, "ours", "skipped"),
		w.ratio("e", peakMB, "ours", "peer"),
	})
	if got, want := fmt.Sprint(r.comparisons), "[0.50× 2.00×]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheLinkAvoidsTheMachinesRoutes(t *testing.T) {
	routes := "default via 192.0.2.1 dev eth0\n128.0.0.0/1 dev vpn\n198.18.0.0/15 dev proxy\n172.16.0.0/12 dev docker0\n"
	if subnet, err := freeSubnet(routes); err != nil || !strings.HasPrefix(subnet.String(), "10.213.") {
		t.Errorf("got %v and error %v, want a part of 10.213.0.0/16", subnet, err)
	}
	if subnet, err := freeSubnet(routes + "10.0.0.0/8 dev vpn\n"); err == nil {
		t.Errorf("got %v, which has a route", subnet)
	}
}

func TestSpliceKeepsTheProseAroundTheMarkers(t *testing.T) {
	got, err := splice("before\n"+beginMarker+"old"+endMarker+"\nafter", "new\n")
	if want := "before\n" + beginMarker + "\n\nnew\n\n" + endMarker + "\nafter"; got != want || err != nil {
		t.Errorf("got %q and error %v, want %q", got, err, want)
	}
	if _, err := splice("prose"+beginMarker, "new"); err == nil {
		t.Error("a page with no end marker was accepted")
	}
}
