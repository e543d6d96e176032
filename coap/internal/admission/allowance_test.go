package admission

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn/coap/internal/messaging"
)

func TestWhatHasRefilledIsNotGivenBackToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a allowance
		var address messaging.Remote
		a.setUp(6000, 6000)
		a.take(address, 6000)
		borrowed := loan{6000, time.Now()}
		time.Sleep(allowancePeriod / 2)
		if !a.take(address, 3000) {
			t.Fatal("half a period did not refill half")
		}
		a.giveBack(address, borrowed)
		if a.take(address, 3001) || !a.take(address, 3000) {
			t.Error("the refund is not the 3000 bytes that had yet to refill")
		}
	})
}
