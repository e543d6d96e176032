package gateway_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/abe"
	"github.com/tarn/tarn/coap"
	"github.com/tarn/tarn/gateway"
	"github.com/tarn/tarn/internal/test/must"
)

var sensorToMedic = gateway.Handover{From: gateway.OwnerOf(sensor.ID), To: gateway.OwnerOf(medic.ID), FromName: sensor.Name, ToName: medic.Name}

// An overtaken store lets something happen just before a name changes hands.
type overtaken struct {
	gateway.Store
	before func()
}

func (s overtaken) Transfer(ctx context.Context, name string, from, to gateway.Owner) error {
	s.before()
	return s.Store.Transfer(ctx, name, from, to)
}

func TestHeaderThatIsCopiedDuringATransferIsServedAfterIt(t *testing.T) {
	f, now := newFixture(t), time.Now()
	const header = "\x62tn\x03, as a series' header begins"
	id, _ := abe.IdentifyHeader([]byte(header))
	must.Get(f.Store.Append(t.Context(), "c", sensorToMedic.From, []gateway.Entry{
		{Cursor: 1, ID: id.String(), Data: []byte(header), Added: now, Expires: now},
		{Cursor: 1, ID: id.String() + ".0", Added: now, Expires: now.Add(time.Hour)},
	}, gateway.Quota{}))
	sweeping := &gateway.Objects{Store: overtaken{f.Store, func() { must.Do(f.Store.Expire(t.Context(), now)) }}}
	must.Get(sweeping.Transfer(t.Context(), []gateway.Handover{sensorToMedic}))
	f.expect(medic, "/objects/c?id="+id.String(), header)
}

func TestTransferGoesOnPastDamageAndSaysSo(t *testing.T) {
	f := newFixture(t)
	f.do(sensor, coap.PUT, "/objects/x", "72", coap.Created)
	damaged := &gateway.Objects{Store: faulty{f.Store, "a", gateway.ErrDamaged}}
	if results, err := damaged.Transfer(t.Context(), []gateway.Handover{sensorToMedic}); !errors.Is(err, gateway.ErrDamaged) || results[0].Names != 1 {
		t.Errorf("got %+v, error %v", results, err)
	}
	f.do(medic, coap.PUT, "/objects/x", "73", coap.Changed)
}

func TestHandoversThatCannotBeRepeatedAreRefused(t *testing.T) {
	a, b, c := gateway.Owner{1}, gateway.Owner{2}, gateway.Owner{3}
	for want, handovers := range map[string][]gateway.Handover{
		"zeros":                   {{To: a}},
		"both the old":            {{From: a, To: a}},
		"twice":                   {{From: a, To: b}, {From: a, To: c}},
		"both gives and receives": {{From: a, To: b}, {From: b, To: c}},
	} {
		_, err := new(gateway.Objects).Transfer(t.Context(), handovers)
		must.Fail(t, err, want)
	}
}

func TestTransferWarnsOfRulesThatSingleOutTheOldKey(t *testing.T) {
	f := newFixture(t)
	f.do(sensor, coap.PUT, "/objects/"+sensor.Name+"/x", "72", coap.Created)
	must.Succeed(t, f.SetRules(gateway.Rules{
		Grants: []gateway.Grant{
			{Peers: []string{"*"}, Prefix: "{name}/", Allow: gateway.Write},
			{Peers: []string{"id:" + sensor.ID, "id:" + medic.ID}, Prefix: "both/", Allow: gateway.Read},
			{Peers: []string{sensor.Name}, Prefix: "named/", Allow: gateway.Read},
			{Peers: []string{"*", "!id:" + sensor.ID}, Prefix: "secret/", Allow: gateway.Read},
		},
		Allowances: []gateway.Allowance{{Peers: []string{"id:" + sensor.ID}, Quota: gateway.Quota{Items: 5}}},
	}))
	got := must.Get(f.Transfer(t.Context(), []gateway.Handover{sensorToMedic}))[0].Warnings
	want := []string{"access rule 4 leaves out the old", "access rule 3 names the old", "quota 1 names the old", "no access rule lets"}
	for i := range max(len(got), len(want)) {
		if len(got) != len(want) || !strings.HasPrefix(got[i], want[i]) {
			t.Fatalf("the warnings are %q", got)
		}
	}
}

func TestBackupLeavesOutNotes(t *testing.T) {
	s := newStore(t)
	empty := backupOf(t, s)
	must.Get(s.Put(t.Context(), gateway.Object{Name: gateway.NotesPrefix + "x"}, strings.NewReader("note"), gateway.PutOptions{}))
	if got := backupOf(t, s); len(got) != len(empty) {
		t.Errorf("the backup is %q", got)
	}
}
