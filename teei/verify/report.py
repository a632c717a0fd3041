from dataclasses import dataclass


@dataclass(frozen=True)
class Count:
    fault: str
    how: str
    counted: int
    expected: int

    @property
    def is_right(self) -> bool:
        return self.counted == self.expected


@dataclass(frozen=True)
class Report:
    counts: list[Count]
    seconds_to_resume: float | None

    @property
    def is_right(self) -> bool:
        return all(count.is_right for count in self.counts)

    def __str__(self) -> str:
        lines = [f"{'Fault':<30}{'Written as':<36}{'Effects':>7}{'Expected':>10}"]
        lines += [
            f"{each.fault:<30}{each.how:<36}{each.counted:>7}{each.expected:>10}{'' if each.is_right else '  WRONG'}"
            for each in self.counts
        ]
        if self.seconds_to_resume is None:
            return "\n".join([*lines, "", "The killed worker's job did not resume."])
        return "\n".join(
            [*lines, "", f"The killed worker's job resumed {self.seconds_to_resume:.1f} s after the kill."]
        )
