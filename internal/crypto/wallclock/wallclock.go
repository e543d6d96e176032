// Package wallclock is the date by which credentials, sessions and keys expire.
// Timeouts and retransmissions keep to package time.
package wallclock

import "time"

// Now is [time.Now]. The command's test binary replaces it before anything runs,
// so that a script can live through years.
var Now = time.Now

// earliest is 2026-01-01 in Unix time, which is before this code was written.
const earliest = 1_767_225_600

// Unset reports whether a clock that shows now cannot be right, as on a board
// without a battery that has just started.
func Unset(now time.Time) bool { return now.Unix() < earliest }
