package monitor

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tarn/tarn/coap/endpoint"
	"github.com/tarn/tarn/internal/crypto/wallclock"
)

var (
	firstExpiry = prometheus.NewDesc("tarn_first_expiry_timestamp_seconds", "When the first credential of a kind ends.", []string{"kind"}, nil)
	nearExpiry  = prometheus.NewDesc("tarn_expiring", "Credentials in the last twelfth of their life, or past it.", []string{"kind"}, nil)
)

// WatchExpiries adds gauges that call list, which returns the first to end first, at each scrape.
func (m *Metrics) WatchExpiries(list func() []endpoint.Expiry) {
	m.Registry.MustRegister(expiryCollector(list))
}

type expiryCollector func() []endpoint.Expiry

func (expiryCollector) Describe(out chan<- *prometheus.Desc) {
	out <- firstExpiry
	out <- nearExpiry
}

func (list expiryCollector) Collect(out chan<- prometheus.Metric) {
	now := wallclock.Now()
	near := map[endpoint.ExpiryKind]float64{endpoint.OwnExpiry: 0, endpoint.CAExpiry: 0, endpoint.PeerExpiry: 0, endpoint.CRLExpiry: 0}
	seen := map[endpoint.ExpiryKind]bool{}
	for _, e := range list() {
		if !seen[e.Kind] {
			seen[e.Kind] = true
			out <- prometheus.MustNewConstMetric(firstExpiry, prometheus.GaugeValue, float64(e.End.Unix()), string(e.Kind))
		}
		if e.Near(now) {
			near[e.Kind]++
		}
	}
	for kind, n := range near {
		out <- prometheus.MustNewConstMetric(nearExpiry, prometheus.GaugeValue, n, string(kind))
	}
}
