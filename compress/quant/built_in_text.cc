#include "compress/quant/calibrate.h"

namespace kvkeep {

// A little of each kind of text that people compress. It ends in questions about the rest, so that
// the last queries, on which the sensitivities are measured, reach far back as real ones do.
std::string_view built_in_calibration_text() {
  return R"text(# The Karst Valley railway

The Karst Valley railway is a narrow-gauge line of 47 kilometres between the river port of Lower Aume and the quarries at Stonehead. Work on it began in March 1887 and took six years, twice as long as planned, because the summit tunnel flooded in two successive winters. The line climbs 912 metres, crosses 23 bridges and has a ruling gradient of 1 in 28. At its busiest, in 1924, it carried 310,000 tonnes of slate and about 85,000 passengers. Road haulage took most of that trade after the war, and the last goods train ran on 14 October 1961. Volunteers reopened the lower half in 1978; since then the railway has been run by a charitable trust, which owns five steam locomotives and a diesel railcar called Kingfisher.

Historians disagree about why the company chose a gauge of 760 mm. One view is that second-hand rails and wagons were cheap. Another is that the engineers feared the sharp curves above the gorge, where a wider track would have needed a second tunnel.

# The miller and the heron

There was once a miller whose pond had run dry. One morning she found a grey heron standing in the mud.

"Why do you wait here, when there are no fish?" she asked.

"Because I remember where the spring is," said the heron, "and you do not."

The miller laughed, but that night she could not sleep. At dawn she took a spade, went down to the place where the bird had stood, and dug until her hands were blistered. Under a flat white stone she found the spring, choked with the roots of a willow. By evening the wheel was turning again. She was so grateful that she never afterwards set a net in the pond, and when her neighbours called her a fool, she only smiled and gave them bread.

# inventory.py

```python
import csv
from dataclasses import dataclass


@dataclass
class Part:
    code: str
    quantity: int = 0
    reorder_level: int = 12


def load_parts(path):
    """Read the stock file and return its parts by code."""
    parts = {}
    with open(path, newline="") as handle:
        for row in csv.DictReader(handle):
            if not row["code"]:
                raise ValueError(f"a row of {path} has no code")
            parts[row["code"]] = Part(row["code"], int(row["quantity"]))
    return parts


def shortages(parts, margin=1.5):
    wanted = [p for p in parts.values() if p.quantity < margin * p.reorder_level]
    return sorted(wanted, key=lambda p: p.quantity)
```

# ring.c

```c
#define RING_SIZE 256

struct ring { unsigned head, tail; char data[RING_SIZE]; };

/* Returns -1 if the buffer is full. */
int ring_push(struct ring *r, char byte) {
    unsigned next = (r->head + 1) % RING_SIZE;
    if (next == r->tail) return -1;
    r->data[r->head] = byte;
    r->head = next;
    return 0;
}
```

# settings.json

{"service": "ticket-office", "port": 8417, "retries": 3, "timeout_ms": 2500, "features": {"refunds": true, "group_booking": false}, "regions": ["north", "coast"]}

# Log

2021-06-09 04:12:55 WARN  pump-2 pressure 6.8 bar exceeds the limit of 6.5
2021-06-09 04:13:02 ERROR valve V-1093 did not close (code 0x3F)
2021-06-09 04:20:41 INFO  pump-2 restarted by the night shift

SELECT station, SUM(fare) AS takings FROM tickets WHERE year = 2019 GROUP BY station ORDER BY takings DESC;

| Station | Distance (km) | Height (m) | Fare |
|---|---|---|---|
| Lower Aume | 0 | 35 | - |
| Fernbridge | 11.4 | 168 | $4.50 |
| Gorge Halt | 26.0 | 503 | $9.75 |
| Stonehead | 47.2 | 947 | $16.00 |

# How leaves lose water

A leaf takes in carbon dioxide through pores called stomata, each of which is bordered by two guard cells. When the guard cells swell, the pore opens, and water vapour escapes at the same time. A large tree may lose several hundred litres on a hot day. In a drought the hormone abscisic acid makes the guard cells release potassium ions, so that they shrink and the pore closes. Cacti avoid much of the loss by opening their stomata only at night.

If a tank holds V litres and loses a fraction r of its contents every hour, then after t hours V(1 - r)^t litres remain. With V = 800 and r = 0.25, there are 800 × 0.75² = 450 litres left after two hours.

# Terms of hire

4.1 The hirer shall return the equipment, clean and in working order, no later than noon on the last day of the agreed period.
4.2 A deposit of £250 is payable in advance and will be refunded within ten working days, less the cost of any repair.
4.3 Neither party is liable for a delay caused by fire, flood or industrial action.

Hi all, quick update: the meeting's moved to Thursday at 3:30 pm in room B12. Sorry for the short notice! Please bring your laptops. The door code is 58204.

Le musée est fermé le lundi, mais le jardin reste ouvert toute l'année. Der Zug nach Norden fährt heute von Gleis sieben ab. La biblioteca presta hasta cinco libros por semana. 明天上午有小雨，下午转晴。

# Questions and answers

Question: How long is the Karst Valley railway, and when did work on it begin?
Answer: It is 47 kilometres long, and work began in March 1887.

Question: Why did the building take longer than planned?
Answer: The summit tunnel flooded in two successive winters, so it took six years.

Question: What is the diesel railcar called?
Answer: The diesel railcar is called Kingfisher.

Question: What did the miller find under the stone?
Answer: Under a flat white stone she found the spring, which was choked with the roots of a willow.

Question: What does load_parts do if a row has no code?
Answer: It raises a `ValueError`. Otherwise it reads the stock file with `csv.DictReader` and returns the parts by code.

Question: Show the lines of ring_push that check for a full buffer.
Answer:
    unsigned next = (r->head + 1) % RING_SIZE;
    if (next == r->tail) return -1;

Question: Which port does the ticket office use, and what is its time-out?
Answer: It uses port 8417, with a time-out of 2500 ms.

Question: Which valve failed?
Answer: According to the log, valve V-1093 did not close, with code 0x3F.

Question: What is the fare to Gorge Halt?
Answer: The fare is $9.75, for 26.0 km.

Question: Quote the words that follow "In a drought".
Answer: "the hormone abscisic acid makes the guard cells release potassium ions, so that they shrink and the pore closes."

Question: What is the door code?
Answer: The door code is 58204.

Question: When is the deposit refunded?
Answer: The deposit of £250 is refunded within ten working days, less the cost of any repair.

Question: Summarize the text.
Answer: The text describes a narrow-gauge railway that carried slate and is now run by volunteers. It also has a story about a miller and a heron, two short programs, a log, a table of fares, an explanation of how leaves lose water through stomata, and some terms of hire.
)text";
}

}  // namespace kvkeep
