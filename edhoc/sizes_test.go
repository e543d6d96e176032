package edhoc

import (
	"bytes"
	"slices"
	"testing"

	"github.com/tarn/tarn/internal/test/must"
)

func TestMessageSizes(t *testing.T) {
	// With one-byte kids and connection identifiers; the last number of a
	// three-message method is its optional message_4.
	for profile, want := range map[string][]int{
		"classic":          {37, 45, 19, 9},        // 101
		"classic-sig":      {37, 102, 77, 9},       // 216
		"pq-sig":           {806, 3196, 2443, 17},  // 6445
		"sig/mlkem512-gcm": {806, 3196, 2443, 17},  // 6445
		"sig/xwing":        {1222, 4437, 3332, 17}, // 8991
		"sig/pq-edhoc":     {806, 3196, 2435, 9},   // 6437
		"pq-falcon":        {806, 1442, 689, 17},   // 2937
		"cnsa":             {1574, 6203, 4650, 17}, // 12427

		"pq-kem":           {806, 773, 789, 804, 35},     // 3207
		"kem/mlkem512-gcm": {806, 773, 789, 804, 35},     // 3207
		"hybrid":           {1222, 1125, 1141, 1156, 35}, // 4679
		"kem/mlkem1024":    {1574, 1573, 1589, 1604, 35}, // 6375

		"psk/2":            {37, 35, 11, 9},      // 83
		"pq-psk":           {806, 772, 19, 17},   // 1597
		"psk/mlkem512-gcm": {806, 772, 19, 17},   // 1597
		"psk/xwing":        {1222, 1124, 19, 17}, // 2365
		"psk/mlkem1024":    {1574, 1572, 19, 17}, // 3165

		"pq-ikr":             {1598, 1574, 35, 17}, // 3207, of which the private method number takes 5
		"ikr=6/mlkem512-gcm": {1594, 1574, 35, 17}, // 3203
		"ikr=6/mlkem1024":    {3162, 3174, 35, 17}, // 6371
	} {
		for _, message4 := range []bool{true, false} {
			r := newPair(profile).both(func(c *Config) { c.Message4 = message4 }).start()
			r.sessions(t)
			var got []int
			for _, msg := range r.messages {
				got = append(got, len(msg))
			}
			if !message4 && len(want) == 4 {
				want = want[:3]
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s: messages of %v bytes, want %v", profile, got, want)
			}
		}
	}
}

func TestEveryMethodOnEverySuiteThatFitsIt(t *testing.T) {
	for _, m := range Methods() {
		for _, s := range Suites() {
			name := m.Name + "/" + s.Name
			dh := s.KEM.Info().DiffieHellman
			fits := m.ID == 0 || m.ID == 4 || dh == (m.ID <= 3)
			if _, err := ParseProfile(name); (err == nil) != fits {
				t.Errorf("%s: %v, want usable = %v", name, err, fits)
			}
			if !fits {
				continue
			}
			i, r := newPair(name).start().sessions(t)
			a, b := must.Get(i.OSCORE()), must.Get(r.OSCORE())
			if !bytes.Equal(a.MasterSecret, b.MasterSecret) || !bytes.Equal(a.SenderID, b.RecipientID) || !bytes.Equal(a.RecipientID, ConnID(5)) {
				t.Errorf("%s: the sides disagree: %v and %v", name, a, b)
			}
			if i.Peer().Name() != "gateway" || r.Peer().Name() != "sensor" || (i.Protection() == PostQuantum) == dh {
				t.Errorf("%s: peers %v and %v, %v", name, i.Peer(), r.Peer(), i.Protection())
			}
		}
	}
}
