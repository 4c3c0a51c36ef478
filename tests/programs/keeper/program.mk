keeper.in_simulation := echo check | ./app | grep -q -x intact
