from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from overnight.launch.vast.ledger import Rentals


def show_rentals(listing: "Rentals", json: bool) -> None:
    from overnight.cli.terminal import print_json, print_table

    if json:
        print_json(listing)
    elif not listing.rentals:
        print("Nothing is rented.")
    else:
        print_table(
            ["Instance", "GPU", "State", "$/h", "Run"],
            [
                [
                    str(each.instance),
                    each.gpu or "",
                    each.state,
                    f"${each.price:.3f}",
                    each.run or "not known here",
                ]
                for each in listing.rentals
            ],
        )
        print(
            "`overnight stop RUN` fetches a run and destroys its instance."
            " Without the run's folder, use https://cloud.vast.ai/instances/."
        )
